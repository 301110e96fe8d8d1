"""A peer's side of the benchmark: one JSON request a line, each answered with its result and its duration."""

import json
import os
import sys
from time import perf_counter
from typing import Any

# text; entities as [start, end, type], in characters; relations as [head index, tail index, type]
Example = dict[str, Any]


def serve_requests(peer: object) -> None:
    # The libraries print, so stdout is reserved for the responses.
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        method, arguments = json.loads(line)
        started = perf_counter()
        result = getattr(peer, method)(**arguments)
        seconds = perf_counter() - started
        print(json.dumps([result, seconds]), file=responses, flush=True)
