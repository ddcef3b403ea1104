"""The released versions of SceneBox, taken from git history and run in processes of their own."""

import io
import json
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from tests.support import needs
from tests.support.server import SCENEBOX, Server, server_environment

# To pin a new release, add its commit. Every test in this folder then runs for it too.
RELEASED_COMMITS = ("eca314e",)

_SCRIPTS = Path(__file__).with_name("scripts")
# The checkout is installed in editable mode, so Python would take from it whatever a release lacks.
_SITECUSTOMIZE = """
import os, sys
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != {checkout!r}]
"""


@dataclass(frozen=True)
class SourceTree:
    """A folder of SceneBox's source code: a release, or the checkout.

    Its processes start in that folder, because Python and Celery both import from the working directory.
    """

    path: Path

    def server(self, data_dir, **settings):
        """Return a `scenebox serve` that runs this code and has not been started yet."""
        settings |= self._settings()
        return Server(data_dir, command=SCENEBOX, cwd=self.path, SCENEBOX_WEB_PROCESSES="1", **settings)

    def run_command(self, *arguments):
        """Run this code's `scenebox` command, which must succeed."""
        command = [*SCENEBOX, *map(str, arguments)]
        subprocess.run(command, env=server_environment(**self._settings()), cwd=self.path, check=True)

    def run_script(self, name, *arguments, **settings):
        """Run one of scripts/ on this code, check that it imported no other, and return what it reports."""
        command = [sys.executable, "-P", _SCRIPTS / "runner.py", name, *map(str, arguments)]
        environment = server_environment(**self._settings(), **settings)
        process = subprocess.run(command, env=environment, cwd=self.path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        report = json.loads(process.stdout)
        assert report["imported_from"] == [str(self.path)]
        return report["result"]

    def _settings(self):
        # Without stored bytecode, each of a server's processes would compile everything again.
        return {"PYTHONPATH": str(self.path), "PYTHONDONTWRITEBYTECODE": ""}


TODAY = SourceTree(needs.CHECKOUT)


def unpack_release(commit, folder):
    """Write the commit's files into the folder. A test that calls this without the history skips, or fails in CI."""
    archive = subprocess.run([needs.program("git"), "archive", commit], cwd=needs.CHECKOUT, capture_output=True)
    if archive.returncode:
        needs.missing(f"git has no commit {commit}; clone the whole history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(checkout=str(needs.CHECKOUT)))
    return SourceTree(folder.resolve())
