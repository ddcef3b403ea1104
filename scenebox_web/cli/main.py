"""The `scenebox` command. Server subcommands are imported when used, so the others work without Django."""

import argparse
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from contextlib import suppress

from scenebox import SceneBoxError, __version__
from scenebox.constants import (
    BOX_FORMATS,
    BOX_UNITS,
    COLUMN_TYPES,
    DATE_ORDERS,
    DEFAULT_PROJECT,
    EXPORT_FORMATS,
    GROUND_TRUTH,
    IMPORT_FORMATS,
)
from scenebox_web import data_dir

EXIT_FAILED, EXIT_PROBLEMS, EXIT_INTERRUPTED = 1, 3, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    module, function = options.handler.split(":")
    try:
        if module == "server" and importlib.util.find_spec("django") is None:
            raise SceneBoxError("This installation has only the client. Install SceneBox with its [server] extra.")
        return getattr(importlib.import_module(f"scenebox_web.cli.{module}"), function)(options)
    except SceneBoxError as error:
        print(f"scenebox: {error}", file=sys.stderr)
        return EXIT_FAILED
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED


def _parse_hours(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < 1e9:
            return float(text)
    raise argparse.ArgumentTypeError("give a number of hours, 0 or more")


def _parse_column_type(text: str) -> tuple[str, str]:
    column, _, type_ = text.rpartition("=")
    if not column or type_ not in COLUMN_TYPES:
        raise argparse.ArgumentTypeError(f"give COLUMN=TYPE, where the type is one of {', '.join(COLUMN_TYPES)}")
    return column, type_


def _parse_mask_class(text: str) -> tuple[str, str]:
    value, _, name = text.partition("=")
    if not (value and name):
        raise argparse.ArgumentTypeError("give VALUE=NAME, as in 1=road or '#ff0000=car'")
    return value, name


def _add_read_options(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("how to read text, tables and masks; what is left out is detected")
    group.add_argument("--encoding", help="of text files that are not Unicode, such as cp1251")
    group.add_argument("--delimiter", help="the character between cells, or tab or space")
    group.add_argument("--header-row", type=int, metavar="N", help="the row of the columns' names, from 1")
    group.add_argument("--sheet", help="the only sheet of a workbook to read")
    group.add_argument("--date-order", choices=DATE_ORDERS, help="of day, month and year in 01/02/2024")
    group.add_argument(
        "--column-type",
        dest="column_types",
        action="append",
        type=_parse_column_type,
        metavar="COLUMN=TYPE",
        help=f"may be repeated; the types are {', '.join(COLUMN_TYPES)}",
    )
    group.add_argument("--box-format", choices=BOX_FORMATS, help="where the columns' names do not say it")
    group.add_argument("--box-units", choices=BOX_UNITS)
    group.add_argument(
        "--mask-class",
        dest="mask_classes",
        action="append",
        type=_parse_mask_class,
        metavar="VALUE=NAME",
        help="the class of a value or colour in masks; may be repeated",
    )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("scenebox", description="Index, curate and stream computer-vision data.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    data = argparse.ArgumentParser(add_help=False)
    data.add_argument("--data-dir", metavar="DIR", help=f"default: ${data_dir.VARIABLE}, or {data_dir.DEFAULT}")
    address = argparse.ArgumentParser(add_help=False)
    address.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    address.add_argument("--port", default=8000, type=int, help="default: %(default)s")
    client = argparse.ArgumentParser(add_help=False)
    client.add_argument("--url", help="default: $SCENEBOX_URL, or http://127.0.0.1:8000")
    client.add_argument("--token", help="default: $SCENEBOX_TOKEN, or the admin-token in the data directory")
    client.add_argument("--project", default=DEFAULT_PROJECT, help="default: %(default)s")
    dry_run = argparse.ArgumentParser(add_help=False)
    dry_run.add_argument("--dry-run", action="store_true", help="show what would happen, and change nothing")

    def command(name: str, handler: str, summary: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, parents=parents)
        subparser.set_defaults(handler=handler)
        return subparser

    serve = command("serve", "server:serve", "Run the database, web server and worker together.", data, address)
    serve.add_argument(
        "data", nargs="?", metavar="DATA", help="a folder, or a prefix such as s3://bucket/prefix, to index"
    )
    serve.add_argument("--demo", action="store_true", help="without DATA, index a small generated demo")
    serve.add_argument("--stream", action="store_true", help="then stream one epoch of it through PyTorch")

    web = command("web", "server:web", "Run the web server and its refresher, for clusters.", data, address)
    web.add_argument("--inherit-socket", type=int, help=argparse.SUPPRESS)
    worker = command("worker", "server:worker", "Run a worker alone, for clusters.", data)
    worker.add_argument("--prepared", action="store_true", help=argparse.SUPPRESS)
    command("refresher", "server:refresher", "Keep the query cache fresh. serve and web run this for you.", data)
    manage = command("manage", "server:manage", "Run a Django management command on the server's database.", data)
    manage.add_argument("arguments", nargs=argparse.REMAINDER)

    doctor = command("doctor", "server:doctor", "Check the database, broker, workers, disks, sources and store.", data)
    doctor.add_argument("--url", help="of the web server; default: $SCENEBOX_URL, or the one on this data directory")
    doctor.add_argument("--json", action="store_true", help="print the findings as JSON")
    doctor.add_argument("--strict", action="store_true", help=f"exit with {EXIT_PROBLEMS} if there is any warning")

    backup = command("backup", "server:backup", "Write the database, the store and the keys into one file.", data)
    backup.add_argument("file", metavar="FILE")
    backup.add_argument("--without-store", action="store_true", help="for a bucket that is kept safe by other means")
    restore = command("restore", "server:restore", "Bring a backup into a new data directory or database.", data)
    restore.add_argument("file", metavar="FILE")
    clean_up = command(
        "clean-up", "server:clean_up", "Remove files of the store that nothing refers to.", data, dry_run
    )
    clean_up.add_argument("--older-than", type=_parse_hours, default=24, metavar="HOURS", help="default: %(default)s")

    job = argparse.ArgumentParser(add_help=False, parents=[client, data])
    job.add_argument("--strict", action="store_true", help=f"exit with {EXIT_PROBLEMS} if there was any problem")

    index = command("index", "client:index", "Index a folder or a prefix in a bucket, as the server sees it.", job)
    index.add_argument("source", metavar="SOURCE")
    index.add_argument("--set", "--set-id", dest="set_id", help="add what is found to this set, made if needed")
    index.add_argument("--path-pattern", help="fields to take from paths, as in {drive}/{camera}/{frame}.jpg")
    index.add_argument("--sensors", help="drives to make of plain folders, as in '{sequence}/{sensor}/{step}.*'")
    index.add_argument(
        "--include",
        action="append",
        metavar="PATTERN",
        help="make assets of other files, such as '*.npy'; may be repeated",
    )

    table = command(
        "import-metadata", "client:import_metadata", "Merge a table into the assets it names.", job, dry_run
    )
    table.add_argument("file", metavar="FILE")
    table.add_argument("--key", help="the column that names the assets; default: found by its values")

    labels = command("import-annotations", "client:import_annotations", "Import label files.", job, dry_run)
    labels.add_argument("path", metavar="PATH", help="a file, folder or ZIP archive")
    labels.add_argument("--format", default="auto", choices=IMPORT_FORMATS)
    labels.add_argument("--label-source", default=GROUND_TRUTH, help="default: %(default)s")
    for reading in (index, table, labels):
        _add_read_options(reading)

    export = command("export", "client:export", "Write a set or a version to this machine.", job)
    export.add_argument("set_id", metavar="SET", help="a set, a version as name@v1, or splits as train=a,val=b")
    export.add_argument("format", metavar="FORMAT", type=str.lower, choices=EXPORT_FORMATS, help="%(choices)s")
    export.add_argument("path", metavar="PATH", help="a folder, or one file such as train.json")
    export.add_argument("--label-source", action="append", help=f"may be repeated; default: {GROUND_TRUTH}")
    export.add_argument("--media", action=argparse.BooleanOptionalAction, help="default: with media, into a folder")
    export.add_argument("--overwrite", action="store_true", help="replace an export of another set, or an edited one")
    export.add_argument("--skip-missing", action="store_true", help="leave out assets whose original is missing")

    stream = command("stream", "client:stream", "Stream one epoch through PyTorch and report its speed.", client, data)
    target = stream.add_mutually_exclusive_group(required=True)
    target.add_argument("set_id", nargs="?", metavar="SET")
    target.add_argument("--query")
    return parser
