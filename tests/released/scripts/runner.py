"""Runs a script of this folder, and prints its result and where SceneBox was imported from as JSON.

The scripts run on released code as well as on today's, so they import nothing of SceneBox but its public client.
"""

import json
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path

PACKAGES = ("scenebox", "scenebox_web", "curation", "streaming")


def source_trees():
    """Return the folders from which this process has imported any module of SceneBox."""
    trees = set()
    for name, module in list(sys.modules.items()):
        if name.split(".")[0] in PACKAGES and getattr(module, "__file__", None):
            path = Path(module.__file__).resolve()
            depth = name.count(".") + 1 if path.stem == "__init__" else name.count(".")
            trees.add(str(path.parents[depth]))
    return sorted(trees)


if __name__ == "__main__":
    script = runpy.run_path(str(Path(__file__).with_name(f"{sys.argv[1]}.py")))
    with redirect_stdout(sys.stderr):
        result = script["main"](*sys.argv[2:])
    print(json.dumps({"result": result, "imported_from": source_trees()}))
