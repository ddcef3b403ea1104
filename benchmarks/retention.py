"""Counts the database's rows after many edits and re-scans, and again once retention has run. It takes some minutes."""

import json
import random
import shutil
import time
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.common.cli import build_parser, print_table
from benchmarks.common.clock import move_clock
from benchmarks.common.images import IMAGE_SPECS, LABELS, write_images
from benchmarks.common.server import running_server
from scenebox.clients import SceneEngineClient
from scenebox_web.data_dir import SOCKET_FOLDER, DataDir

_ASSETS = 2_000
_RESCANS = 100
_EDITS_PER_RESCAN = 100
_DAYS = (91, 366)
"""The history has expired by the first of these days, and the audit log by the second."""
_MAX_EXCESS = 0.2
_SETTLED_SECONDS = 6
_MAX_WAIT_SECONDS = 600
_LIVE_TABLES = ("assets_asset", "assets_labels", "assets_importedvalues", "indexing_companion", "sets_setmember")
_GROUPS = {
    "Live data": _LIVE_TABLES,
    "History": ("assets_change", "assets_changeentry", "assets_memberchange"),
    "Revisions": ("assets_revision",),
    "Audit log": ("accounts_auditentry",),
    "Jobs and their problems": ("jobs_job", "jobs_problem"),
    "Django's permissions, content types and migrations": (
        "auth_permission",
        "django_content_type",
        "django_migrations",
    ),
}


def write_labels(source: Path, images: list[Path], shift: int) -> None:
    """Write a COCO file with a box on each image. Another `shift` moves the first box."""
    width, height = IMAGE_SPECS["SMALL"].size
    coco = {
        "images": [
            {"id": n, "file_name": path.name, "width": width, "height": height} for n, path in enumerate(images)
        ],
        "annotations": [
            {"id": n, "image_id": n, "category_id": n % len(LABELS), "bbox": [10 if n else shift, 10, 40, 40]}
            for n in range(len(images))
        ],
        "categories": [{"id": n, "name": label} for n, label in enumerate(LABELS)],
    }
    (source / "labels.json").write_text(json.dumps(coco))


def work(sec: SceneEngineClient, source: Path, images: list[Path]) -> None:
    """Edit and re-scan in turns. Each edit is a request of its own, and changes something."""
    rng, members = random.Random(0), set()
    assets = list(sec.search())
    for rescan in range(_RESCANS):
        for number in range(rescan * _EDITS_PER_RESCAN, (rescan + 1) * _EDITS_PER_RESCAN):
            asset = rng.choice(assets[1:])
            if number % 10 < 6:
                sec.update_metadata(asset["id"], {"score": number})
            elif number % 10 < 9:
                sec.update_annotation(asset["id"], asset["annotations"][0]["id"], attributes={"checked": number})
            else:
                change = sec.remove_assets_from_set if asset["id"] in members else sec.add_assets_to_set
                change("picks", ids=[asset["id"]])
                members ^= {asset["id"]}
        images[rescan].touch()
        if rescan % 10 == 0:
            write_labels(source, images, rescan)
        sec.index(source, set_id="all")
        if rescan % 25 == 24:
            sec.diff_versions("all@v1", sec.commit_set("all"))


def count_rows(cursor: psycopg.Cursor) -> dict[str, int]:
    """Count the rows of every table, those of the message queue included."""
    cursor.execute("SELECT relid::regclass::text FROM pg_stat_user_tables")
    tables = [table for (table,) in cursor.fetchall()]
    return {table: cursor.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0] for table in tables}


def wait_for_retention(cursor: psycopg.Cursor) -> dict[str, int]:
    """Return the counts once the server has run today's job by itself, and they have stopped changing."""
    has_run = "SELECT FROM jobs_job WHERE kind = 'expire' AND state = 'succeeded' AND now() - created_at < '1h'"
    counts, end = {}, time.monotonic() + _MAX_WAIT_SECONDS
    while time.monotonic() < end:
        time.sleep(_SETTLED_SECONDS)
        earlier, counts = counts, count_rows(cursor) if cursor.execute(has_run).fetchall() else {}
        if counts and counts == earlier:
            return counts
    raise SystemExit("Retention did not finish.")


def read_content(sec: SceneEngineClient) -> list[Any]:
    return [list(sec.search()), sec.assets_in_set("picks"), sec.commit_set("all")]


def get_excess(counts: dict[str, int]) -> float:
    return sum(counts.values()) / sum(counts[table] for table in _LIVE_TABLES) - 1


def print_counts(stages: dict[str, dict[str, int]]) -> None:
    groups = _GROUPS | {"All other tables": tuple(set().union(*stages.values()).difference(*_GROUPS.values()))}
    rows = [
        [name, *(f"{sum(counts.get(table, 0) for table in tables):,}" for counts in stages.values())]
        for name, tables in groups.items()
    ]
    rows.append(["All rows", *(f"{sum(counts.values()):,}" for counts in stages.values())])
    rows.append(["Above the live data", *(f"{get_excess(counts):.0%}" for counts in stages.values())])
    print_table(["Rows", *stages], rows)


def main() -> None:
    options = build_parser(__doc__).parse_args()
    source = options.work.resolve() / "retention"
    shutil.rmtree(source, ignore_errors=True)
    images = write_images(source, IMAGE_SPECS["SMALL"], _ASSETS, options.photos)
    write_labels(source, images, 1)
    for number in range(10):
        (source / f"broken-{number}.jpg").write_text("This gives every scan a problem to report.")
    with running_server(options.work / "server") as server:
        sec = server.new_project("benchmark")
        sec.index(source, set_id="all")
        sec.create_set("picks")
        sec.commit_set("all")
        socket_folder = DataDir(str(server.data_dir)).read_state(SOCKET_FOLDER)
        with psycopg.connect(host=socket_folder, user="scenebox", dbname="postgres", autocommit=True) as connection:
            cursor = connection.cursor()
            stages = {"At first": count_rows(cursor)}
            work(sec, source, images)
            content = read_content(sec)
            stages["After the work"] = count_rows(cursor)
            for earlier, days in zip((0, *_DAYS), _DAYS, strict=False):
                move_clock(cursor, days - earlier)
                stages[f"{days} days later"] = counts = wait_for_retention(cursor)
        print_counts(stages)
        if read_content(sec) != content:
            raise SystemExit("Retention has changed the project's content.")
    if get_excess(counts) > _MAX_EXCESS:
        raise SystemExit(f"The database has more than {_MAX_EXCESS:.0%} above its live data's rows.")


if __name__ == "__main__":
    main()
