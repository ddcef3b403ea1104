import errno
import socket

from scenebox.errors import Conflict, InvalidInput


def listen(host: str, port: int) -> socket.socket:
    """We bind, and hand the socket to the web server: a taken port is then known before anything starts."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise Conflict(f"Port {port} on {host} is already in use. Choose another with --port.") from None
        raise InvalidInput(f"Cannot listen on {host} port {port}: {error}") from None


def get_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
