"""The options of the HTTP server. This module imports neither torch nor FastAPI."""

import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address

from clinrel.modeling.documents import ClinrelError

API_KEY_VARIABLE = "CLINREL_API_KEY"
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    """The address, access control and limits of a server.

    Args:
        host: The address to bind.
        port: The TCP port. With 0, the operating system selects a free one.
        api_key: The bearer token that extraction requests must send. Required unless `host` is loopback.
        allowed_hosts: Additional names to accept in the `Host` header, such as that of a reverse proxy.
        max_request_bytes: A larger request body gets status 413.
        max_queue_size: While this many requests are waiting for the model, another gets status 503.

    Raises:
        ClinrelError: If a value is out of range, or `host` is not loopback and `api_key` is missing.

    Example:
        >>> ServerOptions(port=9000).host
        '127.0.0.1'
    """

    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = field(default=None, repr=False)
    allowed_hosts: Sequence[str] = ()
    max_request_bytes: int = 1_000_000
    max_queue_size: int = 256

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise ClinrelError(f"`port` is {self.port}; it must be between 0 and 65535")
        for name in ("max_request_bytes", "max_queue_size"):
            if getattr(self, name) < 1:
                raise ClinrelError(f"`{name}` is {getattr(self, name)}; it must be at least 1")
        if self.api_key is not None and not re.fullmatch("[!-~]+", self.api_key):
            raise ClinrelError("`api_key` must be non-empty printable ASCII without spaces")
        if self.api_key is None and not _is_loopback(self.host):
            raise ClinrelError(
                f"`host` is {self.host!r}, which is not a loopback address and so requires an API key; set the "
                f"environment variable {API_KEY_VARIABLE}, or `api_key`"
            )
        names = [self.allowed_hosts] if isinstance(self.allowed_hosts, str) else self.allowed_hosts
        if invalid := [name for name in names if not _parse_host_header(name)]:
            raise ClinrelError(f"`allowed_hosts` has {invalid[0]!r}; pass a host name without a scheme or wildcard")
        object.__setattr__(self, "allowed_hosts", tuple(names))

    def is_allowed_host(self, header: str) -> bool:
        """Return whether a request may have this `Host` header. Refusing other names prevents DNS rebinding."""
        if not (name := _parse_host_header(header)):
            return False
        if _is_loopback(name) or name in map(_parse_host_header, self.allowed_hosts):
            return True
        own_names = (self.host.lower(), socket.gethostname().lower())
        return not _is_loopback(self.host) and (name in own_names or _is_ip_address(name))


def _parse_host_header(header: str) -> str | None:
    match = _HOST_HEADER.fullmatch(header.lower())
    return match[1] or match[2] if match else None


def _is_ip_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def _is_loopback(host: str) -> bool:
    return host.lower() == "localhost" or (_is_ip_address(host) and ip_address(host).is_loopback)
