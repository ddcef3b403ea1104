"""Runs the `scenebox` command inside the test process."""

import io
import json
from typing import NamedTuple

from scenebox_web.cli.main import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def assert_fails(self, words, code=1):
        """Check that the command printed only one line of error, which holds the words."""
        assert (self.code, self.out, self.err.count("\n")) == (code, "", 1), self
        assert words in self.err


def build_runner(capsys, monkeypatch):
    """Return a function that runs the command with some arguments, and with `stdin` in a pipe."""

    def run(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
        return Outcome(code, *capsys.readouterr())

    return run
