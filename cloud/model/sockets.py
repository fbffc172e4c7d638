"""Listening sockets, opened early so that a port in use is a clear error and not a traceback."""

import errno
import socket

from wellhead.cloud.model.errors import ConflictError, RefusedError

LOOPBACK = "127.0.0.1"


def listen(host: str, port: int, purpose: str, advice: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        opened = socket.create_server((host, port), family=family, backlog=512)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConflictError(f"port {port}, for {purpose}, is in use; {advice}") from None
        raise RefusedError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    # asyncio turns Nagle's 40 ms delay off only on sockets that name their protocol.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, opened.detach())
