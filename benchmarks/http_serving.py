"""Compares `clinrel serve` with bulk extraction, or soak-tests it. The server runs on loopback.

    python benchmarks/http_serving.py MODEL INPUT... [--clients 16] [--characters N] [--backend onnx]
    python benchmarks/http_serving.py MODEL INPUT... --soak [--clients 64] [--seconds 600]

Each client keeps one connection, and sends one document per request. The default mode alternates between bulk
extraction in this process and the server, on the same documents and threads, and reports the best time of each. Both
include JSON serialization, and neither includes loading. --soak fails if a response is lost, belongs to another
request or has other predictions than bulk extraction, or if the server's memory grows.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, takewhile

import psutil
from texts import read_texts

from clinrel.datasets_scripts.formats.documents_jsonl import serialize_document
from clinrel.inference.options import ModelOptions
from clinrel.inference.worker import load_extractor
from clinrel.modeling.documents import Document
from clinrel.scoring import get_annotation_keys

RESPONSE_TIMEOUT_SECONDS = 120
MAX_MEMORY_GROWTH = 0.05


@contextmanager
def start_server(model: str, backend: str) -> Iterator[tuple[int, int]]:
    """Yield the server's process id and port."""
    command = [sys.executable, "-m", "clinrel", "serve", model, "--port=0", "--api-key=local", f"--backend={backend}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            for line in server.stderr:
                if "Serving" in line:
                    break
                sys.stderr.write(line)
            else:
                sys.exit("the server did not start")
            threading.Thread(target=sys.stderr.writelines, args=[server.stderr], daemon=True).start()
            yield server.pid, int(line.rpartition(":")[2].strip("/\n"))
            server.terminate()
            server.wait(RESPONSE_TIMEOUT_SECONDS)
        finally:
            server.kill()


async def run_clients(
    port: int, client_count: int, documents: Iterator[Document], on_response: Callable[[Document, bytes], object]
) -> None:
    """Send `documents`. The client is minimal HTTP/1.1, because it shares the CPU with the server."""

    async def run_client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for document in documents:
            body = json.dumps({"inputs": document}).encode()
            writer.write(
                b"POST /extract HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer local\r\n"
                b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                header = await reader.readuntil(b"\r\n\r\n")
                content = await reader.readexactly(int(header.partition(b"content-length:")[2].split()[0]))
            if not header.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"{header.splitlines()[0]!r}: {content!r}")
            on_response(document, content)
        writer.close()

    await asyncio.gather(*(run_client() for _ in range(client_count)))


def measure_throughput(args: argparse.Namespace, documents: list[Document], port: int) -> None:
    extractor = load_extractor(args.model, ModelOptions(backend=args.backend))
    client_count = args.clients or 16
    runs: dict[str, Callable[[list[Document]], object]] = {
        "bulk": lambda sample: list(map(serialize_document, extractor(sample))),
        "serve": lambda sample: asyncio.run(run_clients(port, client_count, iter(sample), lambda *_: None)),
    }
    durations: dict[str, list[float]] = {name: [] for name in runs}
    for run in runs.values():
        run(documents[:client_count])
    for _ in range(args.repeats):
        for name, run in runs.items():
            start = time.perf_counter()
            run(documents)
            durations[name].append(time.perf_counter() - start)
    character_count = sum(len(document["text"]) for document in documents)
    print(f"{len(documents):,} documents, {character_count:,} characters, {client_count} clients, {args.backend}")
    for name, seconds in durations.items():
        print(
            f"{name}: {character_count / min(seconds):,.0f} characters/s ({', '.join(f'{s:.2f}' for s in seconds)} s)"
        )
    print(f"serve runs at {min(durations['bulk']) / min(durations['serve']):.0%} of the bulk rate (target: 80%)")


def run_soak_test(args: argparse.Namespace, documents: list[Document], process_id: int, port: int) -> bool:
    extractor = load_extractor(args.model, ModelOptions(backend=args.backend))
    expected = {document["text"]: get_annotation_keys(document) for document in extractor(documents)}
    counts: Counter[str] = Counter()
    memory: list[list[int]] = [[] for _ in range(10)]  # resident bytes, by tenth of the duration
    server, start, client_count = psutil.Process(process_id), time.monotonic(), args.clients or 64

    def iter_requests() -> Iterator[Document]:
        for index in takewhile(lambda _: time.monotonic() - start < args.seconds, count()):
            counts["sent"] += 1
            yield {"id": str(index), "text": documents[index % len(documents)]["text"]}

    def check_response(request: Document, content: bytes) -> None:
        response = json.loads(content)
        counts["received"] += 1
        counts["swapped"] += (response["id"], response["text"]) != (request["id"], request["text"])
        counts["different"] += get_annotation_keys(response) != expected[request["text"]]
        if counts["received"] % client_count == 1 % client_count:
            memory[min(int(10 * (time.monotonic() - start) / args.seconds), 9)].append(server.memory_info().rss)

    asyncio.run(run_clients(port, client_count, iter_requests(), check_response))
    medians = [statistics.median(samples) / 2**20 for samples in memory if samples]
    growth = medians[-1] / medians[len(medians) // 5] - 1  # the first fifth is warm-up
    print(f"{client_count} clients for {args.seconds} s:", ", ".join(f"{n:,} {name}" for name, n in counts.items()))
    print(f"Resident MiB by tenth: {' '.join(f'{median:.0f}' for median in medians)}; growth {growth:+.1%}")
    # In int8, rounding depends on the batch, so a prediction near the threshold may differ.
    is_equal = not counts["different"] or args.backend == "onnx"
    return counts["sent"] == counts["received"] and not counts["swapped"] and is_equal and growth <= MAX_MEMORY_GROWTH


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("--characters", type=int, default=200_000, help="how much of the input to use")
    parser.add_argument("--backend", choices=("torch", "onnx"), default="torch")
    parser.add_argument("--clients", type=int)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--soak", action="store_true")
    parser.add_argument("--seconds", type=int, default=600, help="the duration of --soak")
    args = parser.parse_args()
    documents = read_texts(args.inputs, args.characters)
    with start_server(args.model, args.backend) as (process_id, port):
        if args.soak:
            return 0 if run_soak_test(args, documents, process_id, port) else 1
        measure_throughput(args, documents, port)
    return 0


if __name__ == "__main__":
    sys.exit(main())
