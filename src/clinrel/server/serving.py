"""Starts the HTTP server. The options and the address are validated before torch is imported."""

import logging
import socket
from importlib.util import find_spec

from clinrel.inference.options import ModelOptions, check_model_name
from clinrel.inference.postprocessing import PostprocessingOptions
from clinrel.modeling.documents import ClinrelError
from clinrel.server.options import ServerOptions
from clinrel.utils.atomic import exit_on_sigterm
from clinrel.utils.paths import StrPath

logger = logging.getLogger(__name__)


def serve_model(
    model: StrPath, options: ServerOptions, model_options: ModelOptions, postprocessing: PostprocessingOptions
) -> None:
    """Serve `model` until SIGTERM or SIGINT, answer the requests that were accepted by then, and return."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise ClinrelError('serving requires FastAPI and uvicorn; install the extra: pip install "clinrel[serve]"')
    check_model_name(model)
    with bind_socket(options.host, options.port) as listener, exit_on_sigterm():
        import uvicorn

        from clinrel.inference.worker import Worker
        from clinrel.server.app import create_app

        app = create_app(Worker(model, model_options, postprocessing), options)
        # The access log would contain query strings, where a client may have put text.
        config = uvicorn.Config(app, lifespan="on", ws="none", access_log=False, log_config=None, server_header=False)
        server = uvicorn.Server(config)
        listener.listen(config.backlog)
        host, port = listener.getsockname()[:2]
        logger.info("Serving %s at http://%s:%d/", model, f"[{host}]" if ":" in host else host, port)
        try:
            server.run([listener])
        except KeyboardInterrupt, SystemExit:  # uvicorn raises the signal again after draining
            if not server.started or server.force_exit:
                raise


def bind_socket(host: str, port: int) -> socket.socket:
    """Return a bound socket that does not listen yet, so that connections are refused while the model loads."""
    try:
        # The lowest family is IPv4, which is what clients of "localhost" try most often.
        family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        listener = socket.socket(family, kind, protocol)  # asyncio sets TCP_NODELAY only if `protocol` is explicit
        try:
            # On Windows, SO_REUSEADDR would let two servers share a port.
            listener.setsockopt(socket.SOL_SOCKET, getattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_REUSEADDR), 1)
            listener.bind(address)
        except OSError:
            listener.close()
            raise
    except OSError as error:
        raise ClinrelError(f"cannot bind {host}:{port} ({error.strerror}); choose another `host` or `port`") from error
    return listener
