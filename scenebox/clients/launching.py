"""Defines `launch`, which starts or finds a server on this machine, and the client that it returns."""

import importlib.util
import os
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from scenebox.clients.engine import SceneEngineClient
from scenebox.clients.jobs import Report, warn_about_problems
from scenebox.constants import DATA_DIR_VARIABLE, DEFAULT_DATA_DIR, DEFAULT_PROJECT, TOKEN_FILE
from scenebox.errors import Conflict, InvalidInput, NotFound, PermissionDenied, SceneBoxError, Unavailable


class LocalClient(SceneEngineClient):
    """The administrator's client for a server on this machine. Get one from `scenebox.launch`.

    Attributes:
        data_dir: The server's data directory.
        report: What indexing found in the `path` that `launch` was given, or None without one.
    """

    data_dir: Path
    report: Report | None = None

    def open(self, query: str = "") -> None:
        """Open the grid in the browser, signed in. Without a browser, print a link that works once within a day.

        Args:
            query: The query whose matches the grid shows.
        """
        from scenebox import local_server

        if not local_server.find_server(self.data_dir):
            raise Unavailable("The server is not running. Call scenebox.launch again.")
        grid = urlsplit(self.url(query))._replace(scheme="", netloc="").geturl()
        link = f"{local_server.make_sign_in_link(self.data_dir, self._transport.url)}?{urlencode({'next': grid})}"
        if not webbrowser.open(link):
            print(f"No browser could be opened. This link signs you in, and works once: {link}")

    def stop(self) -> None:
        """Stop the server, for all who use it, and wait until it has. Its data stays, and `launch` starts it again."""
        from scenebox import local_server

        self._transport.close()
        if server := local_server.find_server(self.data_dir):
            server.stop()

    def _describe(self) -> dict[str, Any]:
        own = {"Data directory": self.data_dir, "Indexed": self.report, "Its server": "open() signs in, stop() ends it"}
        return super()._describe() | own


def launch(
    path: str | os.PathLike[str] | None = None,
    *,
    data_dir: str | os.PathLike[str] | None = None,
    port: int | None = None,
    demo: bool = False,
    project: str = DEFAULT_PROJECT,
) -> LocalClient:
    """Start a server on this machine as `scenebox serve` does, or find the one that runs, and return a client.

    The server goes on when this process is interrupted or ends, until the client's `stop` is called.

    Args:
        path: A folder, or a prefix such as `"s3://bucket/drives"`, to index. Later calls read only what has changed.
            A server's own data directory is taken as `data_dir`.
        data_dir: The folder for the server's database and store. It defaults to the environment variable
            `SCENEBOX_DATA_DIR`, and then to `.scenebox` in the working directory.
        port: The server's port. By default it is 8000, or any free one if that is taken.
        demo: Whether a server that starts now indexes a small generated demo, into the default project.
        project: The project that the client works in. It is made if it does not exist.

    Raises:
        Unavailable: The server did not start. The message has its reason.
        Conflict: The server runs already, but on another `port` or without the `demo`.
        NotFound: There is no folder at `path`.
    """
    if importlib.util.find_spec("django") is None or importlib.util.find_spec("psutil") is None:
        raise SceneBoxError("This installation has only the client. Install SceneBox with its [server] extra.")
    from scenebox import local_server

    source = None if path is None else os.path.expanduser(path)
    if source is not None and "://" not in source:
        if not os.path.isdir(source):
            raise NotFound(f"There is no folder {source!r} to index. For the server's own files, give data_dir.")
        if data_dir is None and all(Path(source, name).exists() for name in (TOKEN_FILE, "lock")):
            source, data_dir = None, source
    if port is not None and not (isinstance(port, int) and 0 < port < 2**16):
        raise InvalidInput(f"port must be a number from 1 to 65535, not {port!r}.")
    folder = Path(data_dir or os.environ.get(DATA_DIR_VARIABLE) or DEFAULT_DATA_DIR).expanduser().resolve()

    url = local_server.start_or_find_server(folder, port, bool(demo)).url
    if port not in (None, urlsplit(url).port):
        raise Conflict(f"The server of {folder} is running at {url}. Leave out port, or stop() it first.")
    if demo and not (folder / "demo").exists():
        raise Conflict(f"The server of {folder} is running without the demo. Use another data_dir, or stop() it.")
    try:
        client = LocalClient((folder / TOKEN_FILE).read_text(), url, project)
    except OSError as error:
        raise PermissionDenied(f"Cannot read the token {folder / TOKEN_FILE}: {error.strerror}.") from None
    client.data_dir = folder
    if all(each["name"] != project for each in client.projects()):
        with suppress(Conflict):  # Another notebook may have made it meanwhile.
            client.create_project(project)
    if source is not None:
        client.report = client.index(source)
        warn_about_problems(client.report.problems, stacklevel=3)
    return client
