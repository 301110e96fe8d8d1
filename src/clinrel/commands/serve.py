"""`clinrel serve`: run a model behind an HTTP API."""

import argparse
import os
from dataclasses import fields

from clinrel.commands.model_arguments import add_model_argument, add_model_options, get_model_options
from clinrel.commands.postprocessing_arguments import add_postprocessing_options, get_postprocessing_options
from clinrel.server.options import API_KEY_VARIABLE, ServerOptions
from clinrel.server.serving import serve_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    defaults = ServerOptions()
    add_model_argument(parser)
    parser.add_argument(
        "--host", default=defaults.host, help="any address but loopback requires an API key (default: %(default)s)"
    )
    parser.add_argument("--port", type=int, default=defaults.port, help="0 selects a free port (default: %(default)s)")
    parser.add_argument(
        "--api-key",
        metavar="KEY",
        default=os.environ.get(API_KEY_VARIABLE) or None,
        help=f"the bearer token of requests (default: ${API_KEY_VARIABLE}, which stays out of the process list)",
    )
    parser.add_argument(
        "--allowed-host",
        dest="allowed_hosts",
        action="append",
        default=[],
        metavar="NAME",
        help="another name to accept in the Host header; may be repeated",
    )
    parser.add_argument(
        "--max-request-bytes",
        type=int,
        default=defaults.max_request_bytes,
        metavar="N",
        help="a larger body gets status 413 (default: %(default)s)",
    )
    parser.add_argument(
        "--max-queue-size",
        type=int,
        default=defaults.max_queue_size,
        metavar="N",
        help="while N requests are waiting, another gets status 503 (default: %(default)s)",
    )
    add_postprocessing_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    options = ServerOptions(**{field.name: getattr(args, field.name) for field in fields(ServerOptions)})
    serve_model(args.model, options, get_model_options(args), get_postprocessing_options(args))
