#!/usr/bin/env python3
"""Django's management commands, on the same database as `make run`. The same as `scenebox manage`."""

import importlib.util
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    checkout = Path(__file__).resolve().parent
    environment = checkout / ".venv"
    if importlib.util.find_spec("django") is None and environment.is_dir() and Path(sys.prefix) != environment:
        os.execv(environment / "bin" / "python", [str(environment / "bin" / "python"), *sys.argv])

    from scenebox_web import data_dir
    from scenebox_web.cli.main import main

    if not Path(data_dir.DEFAULT).is_dir():
        os.environ.setdefault(data_dir.VARIABLE, str(checkout / data_dir.DEFAULT))
    raise SystemExit(main(["manage", *(["help"] if sys.argv[1:] in (["--help"], ["-h"]) else sys.argv[1:])]))
