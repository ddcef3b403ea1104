"""Times what the history costs, beside a release that has none. A whole run takes about 20 minutes on two cores."""

import os
import statistics
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from benchmarks.common.cli import build_parser, describe_machine, print_table, time_call
from benchmarks.common.releases import CHECKOUT, DEFAULT_RELEASE, unpack_release
from benchmarks.common.server import running_server
from benchmarks.indexing import build_records, compare_ingest

PARTS = ("ingest", "undo", "sidebar")
_TAGGED_ASSETS = 100_000


def compare_undo(options: Namespace) -> None:
    """Time setting a tag on many assets, and undoing that."""
    folder = options.work / "absent-images"
    folder.mkdir(parents=True, exist_ok=True)
    tagging, undoing = [], []
    with running_server(options.work / "server") as server:
        sec = server.new_project("benchmark")
        sec.add_source(folder)
        sec.add_assets(build_records(folder, _TAGGED_ASSETS), probe=False)
        for _ in range(options.runs):
            tagging.append(time_call(sec.tag, ["checked"], query=""))
            assert sec.count('asset.tags = "checked"') == _TAGGED_ASSETS
            [change] = sec.history(limit=1)
            undoing.append(time_call(sec.undo, change["id"]))
            assert sec.count('asset.tags = "checked"') == 0
    tag_seconds, undo_seconds = statistics.median(tagging), statistics.median(undoing)
    row = [f"{_TAGGED_ASSETS:,}", f"{tag_seconds:.1f}", f"{undo_seconds:.1f}", f"{undo_seconds / tag_seconds:.2f}×"]
    print_table(["Assets", "Tagging, s", "Undoing it, s", "The undo takes"], [row])


def compare_sidebar(release: Path, options: Namespace) -> None:
    """Run the release's query benchmark at a million assets, and then today's on the data directory that it left."""
    command = [sys.executable, "-m", "benchmarks.queries", "--work", str(options.work), "--size", "1m"]
    command += [f"--skip={part}" for part in ("sql", "sets", "writes", "rebuild")]
    for title, code, more in ((options.release, release, []), ("Today", CHECKOUT, ["--keep"])):
        print(f"# {title}\n", flush=True)
        subprocess.run([*command, *more], cwd=code, env=os.environ | {"PYTHONPATH": str(code)}, check=True)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--release", default=DEFAULT_RELEASE, help="the commit to compare with")
    parser.add_argument("--only", action="append", choices=PARTS, help="run only this part; may be repeated")
    options = parser.parse_args()
    options.work = options.work.resolve()
    parts = options.only or PARTS
    print(describe_machine(), end="\n\n")
    release = unpack_release(options.release, options.work)
    if "ingest" in parts:
        compare_ingest(release, ["folder", "add_assets"], options)
    if "undo" in parts:
        compare_undo(options)
    if "sidebar" in parts:
        compare_sidebar(release, options)


if __name__ == "__main__":
    main()
