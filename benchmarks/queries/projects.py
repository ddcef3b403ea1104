"""Starts a server and loads projects of generated assets into it. The browsing and insight benchmarks use it too."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from benchmarks.common.server import RunningServer, running_server
from scenebox.clients import SceneEngineClient
from scenebox.errors import NotFound
from scenebox_web import startup
from scenebox_web.data_dir import VARIABLE

SIZES = {"100k": 100_000, "1m": 1_000_000, "10m": 10_000_000}


class QueryServer:
    """A running server, together with direct access to its database.

    Attributes:
        server: The server.
        database: The module `database`, which can be imported only once Django is set up on that server's database.
        image_root: The source folder of all projects. The assets' images are not in it.
    """

    def __init__(self, server: RunningServer, database: ModuleType, image_root: Path) -> None:
        self.server = server
        self.database = database
        self.image_root = image_root

    def client(self, project: str) -> SceneEngineClient:
        return SceneEngineClient(self.server.token, self.server.url, project)

    def load_project(self, name: str, count: int) -> None:
        """Create a project with this many assets. The largest size is made of copies of the project "1m"."""
        self.image_root.mkdir(exist_ok=True)
        self.server.new_project(name).add_source(self.image_root)
        if name == "10m":
            self.database.load_copies(name, "1m", 10)
        else:
            self.database.load_assets(name, count)
        self.database.vacuum()

    def prepare_size(self, size: str) -> int:
        """Load the project named for this size unless the server has it, and return the bytes of its query cache."""
        try:
            self.client(size).count()
        except NotFound:
            self.load_project(size, SIZES[size])
        cache_bytes = self.database.wait_for_cache(size)
        assert self.client(size).count() == SIZES[size]
        return cache_bytes


@contextmanager
def running_query_server(options: Namespace, folder_name: str = "queries", **settings: str) -> Iterator[QueryServer]:
    """Run a server in this subfolder of `--work`, and set up Django in this process on the server's database."""
    # On a slow machine, the SQL engine may need longer than the default limit allows.
    with running_server(
        options.work / folder_name, options.keep, None, SCENEBOX_QUERY_SECONDS="1800", **settings
    ) as server:
        os.environ[VARIABLE] = str(server.data_dir)
        startup.start_django()
        from benchmarks.queries import database

        yield QueryServer(server, database, options.work / "absent-images")
