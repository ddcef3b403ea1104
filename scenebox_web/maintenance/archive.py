"""What backing up and restoring share: the layout of the file, and PostgreSQL's own programs."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Literal

from psycopg.conninfo import make_conninfo

from scenebox.errors import Unavailable
from scenebox_web.database import connection_options
from scenebox_web.embedded.postgres import MAJOR_VERSION, program

FORMAT_VERSION = 1
ABOUT, DUMP, SECRET_KEY, ADMIN_TOKEN = "backup.json", "database.dump", "secret-key", "admin-token"
STORE, DEMO = "store/", "demo/"
COPY_BYTES = 2**20


def run_on_database(
    name: str, arguments: list[str], pipe: Literal["stdin", "stdout"], use: Callable[[IO[bytes]], object]
) -> None:
    """The password goes by the environment, where other users cannot read it."""
    options = connection_options()
    environment = os.environ | ({"PGPASSWORD": password} if (password := options.pop("password")) else {})
    command = [_best(name), "--no-password", "--dbname", make_conninfo(**options), *arguments]
    with tempfile.TemporaryFile() as said:
        ends = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, pipe: subprocess.PIPE}
        process = subprocess.Popen(command, stdin=ends["stdin"], stdout=ends["stdout"], stderr=said, env=environment)
        try:
            with suppress(BrokenPipeError), getattr(process, pipe) as stream:
                use(stream)
            process.wait()
        finally:
            process.kill()
        if process.returncode:
            said.seek(0)
            raise Unavailable(f"{name} failed: {' '.join(said.read(2_000).decode(errors='replace').split())}")


def _best(name: str) -> str:
    """The bundled programs have no TLS, so an outside database gets the system's if they are new enough."""
    if os.environ.get("DATABASE_URL") and (found := shutil.which(name)):
        version = re.search(r"\) (\d+)", subprocess.run([found, "--version"], capture_output=True, text=True).stdout)
        if version and int(version[1]) >= int(MAJOR_VERSION):
            return found
    return program(name)
