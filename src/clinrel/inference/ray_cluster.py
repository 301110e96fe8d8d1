"""The connection to Ray: a private local instance, or the cluster at `RAY_ADDRESS`."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

from clinrel.modeling.documents import ClinrelError
from clinrel.utils.errors import get_first_line

# Ray's Unix sockets are in its temporary directory, and their paths are limited to about 100 bytes.
_MAX_TEMPORARY_PATH_LENGTH = 16
_LOCAL_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every platform, 0 binds Ray to loopback
    "RAY_worker_niceness": "0",  # the default of 15 starves the workers on a busy machine
}


@contextmanager
def connect_to_ray(min_cpu_count: int = 1) -> Iterator[None]:
    """Use the program's own connection, else `RAY_ADDRESS`, else a local instance that ends with the context."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        import ray

        # Ray prints notices, such as a worker's death, to standard output, which may hold the result.
        stack.enter_context(redirect_stdout(sys.stderr))
        if not ray.is_initialized():
            options = _prepare_local_instance(stack, min_cpu_count) if address == "local" else {}
            stack.callback(ray.shutdown, **({"wait_for_processes": True} if options else {}))
            try:
                with _preserve_sigterm_handler():
                    ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
            except (ConnectionError, RuntimeError, ValueError) as error:
                cause = "cannot start a local Ray" if options else f"cannot connect to Ray at RAY_ADDRESS={address}"
                raise ClinrelError(f"{cause} ({get_first_line(error)})") from error
        yield


def _prepare_local_instance(stack: ExitStack, min_cpu_count: int) -> dict[str, Any]:
    """Return the arguments of `ray.init` for an instance that contacts no other host and leaves no files."""
    from ray._private import ray_constants

    # Even with usage statistics off, Ray requests the cloud metadata services over HTTP, and it has no setting
    # against that. A proxy at a loopback port that refuses connections keeps those requests on this machine.
    closed_socket = stack.enter_context(socket.socket())
    closed_socket.bind(("127.0.0.1", 0))
    proxy = {"http_proxy": f"http://127.0.0.1:{closed_socket.getsockname()[1]}", "no_proxy": "localhost,127.0.0.1,::1"}
    worker_environment = {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in proxy}
    stack.enter_context(_set_environment(_LOCAL_ENVIRONMENT | proxy))
    # Ray has already read the variable in this process, on import.
    stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False

    # Logs and spilled objects go to an owner-only directory, not to the shared /tmp/ray. Ray makes its own
    # directory world-writable, so that is a subdirectory.
    is_too_long = os.name == "posix" and len(gettempdir()) > _MAX_TEMPORARY_PATH_LENGTH
    directory = TemporaryDirectory(prefix="clinrel-", dir="/tmp" if is_too_long else None, ignore_cleanup_errors=True)
    return {
        "include_dashboard": False,
        "num_cpus": min_cpu_count if min_cpu_count > 1 else None,
        "runtime_env": {"env_vars": worker_environment},
        "_temp_dir": str(Path(stack.enter_context(directory), "ray")),
    }


@contextmanager
def _set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous)


@contextmanager
def _preserve_sigterm_handler() -> Iterator[None]:
    """`ray.init` installs a handler of its own."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
