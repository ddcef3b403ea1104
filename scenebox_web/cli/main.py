# PYTHON_ARGCOMPLETE_OK
"""The `scenebox` command. A subcommand's module is imported when used, so help is quick and clients need no Django."""

import argparse
import importlib
import importlib.util
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from scenebox import PermissionDenied, QueryError, SceneBoxError, SceneBoxWarning, __version__
from scenebox.constants import (
    BOX_FORMATS,
    BOX_UNITS,
    COLUMN_TYPES,
    DATE_ORDERS,
    DEFAULT_PROJECT,
    EVALUATION_TASKS,
    EXPORT_FORMATS,
    GROUND_TRUTH,
    IMPORT_FORMATS,
)
from scenebox.terminal import escape_control_codes
from scenebox_web import data_dir

EXIT_FAILED, EXIT_USAGE, EXIT_PROBLEMS, EXIT_INTERRUPTED, EXIT_PIPE_CLOSED = 1, 2, 3, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    parser = build_parser()
    if "_ARGCOMPLETE" in os.environ:  # A shell asks how a word may go on. This answers, and ends the process.
        import argcomplete

        argcomplete.autocomplete(parser)
    try:
        try:
            options = parser.parse_args(arguments)
            run = _run_server_command if options.handler.startswith("server:") else _run_client_command
            return run(options)
        finally:
            if sys.stdout:
                sys.stdout.flush()  # A closed pipe may show only now.
    except BrokenPipeError:
        _discard_output()
        return EXIT_PIPE_CLOSED
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED


def _call_handler(options: argparse.Namespace) -> int:
    module, function = options.handler.split(":")
    return getattr(importlib.import_module(f"scenebox_web.cli.{module}"), function)(options)


def _run_server_command(options: argparse.Namespace) -> int:
    try:
        if importlib.util.find_spec("django") is None:
            raise SceneBoxError("This installation has only the client. Install SceneBox with its [server] extra.")
        return _call_handler(options)
    except SceneBoxError as error:
        # Some of these errors quote several lines of the database's log.
        print("scenebox:", "\n".join(map(escape_control_codes, str(error).split("\n"))), file=sys.stderr)
        return EXIT_FAILED


def _run_client_command(options: argparse.Namespace) -> int:
    from scenebox_web.cli import output

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack the letters of somebody's file name.
    try:
        with warnings.catch_warnings(action="default", category=SceneBoxWarning):
            warnings.showwarning = lambda message, *_, **__: output.warn(str(message))
            exit_code = _call_handler(options)
        print(end="", flush=True)
        return exit_code
    except BrokenPipeError:
        raise
    except OSError as error:
        output.say(f"scenebox: {error}", sys.stderr)
        try:
            print(end="", flush=True)
        except OSError:  # It was the output that failed, as on a full disk.
            _discard_output()
    except SceneBoxError as error:
        is_login_refused = isinstance(error, PermissionDenied) and "saved_login" in options
        advice = f" This used the login saved by `scenebox login {options.saved_login}`." if is_login_refused else ""
        output.say(f"scenebox: {error}{advice}", sys.stderr)
        if isinstance(error, QueryError) and error.position is not None and getattr(options, "query", None):
            output.print_place(options.query, error.position)
    return EXIT_FAILED


def _discard_output() -> None:
    """Send what is still buffered nowhere, since Python would try to write it again at exit, and complain."""
    with open(os.devnull, "wb") as nowhere:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            os.dup2(nowhere.fileno(), stream.fileno())


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(EXIT_USAGE, escape_control_codes(f"{self.prog}: {message}. See `{self.prog} --help`.") + "\n")


class _CommandList:
    """Adds subcommands to a parser, and lists them under headings in its help, which argparse cannot do."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._parser = parser
        self._subparsers = parser.add_subparsers(
            prog=parser.prog, required=True, metavar="COMMAND", help=argparse.SUPPRESS
        )

    def start_group(self, heading: str) -> None:
        self._parser.description = f"{self._parser.description}\n\n{heading}:"

    def add(self, name: str, handler: str, summary: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        self._parser.description = f"{self._parser.description}\n  {name:<20}{summary}"
        subparser = self._subparsers.add_parser(name, help=summary, description=summary, parents=parents)
        subparser.set_defaults(handler=handler)
        return subparser


def _parse_count(text: str) -> int:
    with suppress(ValueError):
        if 0 <= int(text) <= 2**53:
            return int(text)
    raise argparse.ArgumentTypeError("give a whole number, 0 or more")


def _parse_class_pair(text: str) -> tuple[str, str]:
    predicted, sign, label = text.partition("=")
    if not (predicted and sign):
        raise argparse.ArgumentTypeError("give PREDICTED=LABEL, or PREDICTED= to leave that class out")
    return predicted, label


def _parse_sigmas(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError("give numbers with commas between them, as in 0.025,0.05") from None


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
    parser = _Parser(
        "scenebox",
        usage="%(prog)s COMMAND [options]",
        description="Index, curate and stream computer-vision data.",
        epilog="`scenebox COMMAND --help` explains a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = _CommandList(parser)

    data = argparse.ArgumentParser(add_help=False)
    data.add_argument("--data-dir", metavar="DIR", help=f"default: ${data_dir.VARIABLE}, or {data_dir.DEFAULT}")
    client = argparse.ArgumentParser(add_help=False, parents=[data])
    client.add_argument("--url", help="default: $SCENEBOX_URL, the saved login's, or the data directory's server")
    client.add_argument("--token", help="default: $SCENEBOX_TOKEN, the saved login's, or the data directory's")
    client.add_argument("--project", default=DEFAULT_PROJECT, help="default: %(default)s")
    printing = argparse.ArgumentParser(add_help=False, parents=[client])
    printing.add_argument("--json", action="store_true", help="print JSON, for scripts")

    _add_setup_commands(commands, data)
    _add_listing_commands(commands, printing)
    _add_work_commands(commands, client, printing)
    _add_server_commands(commands, data)
    return parser


def _build_dry_run_options() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument("--dry-run", action="store_true", help="show what would happen, and change nothing")
    return options


def _add_setup_commands(commands: _CommandList, data: argparse.ArgumentParser) -> None:
    commands.start_group("set up")
    login = commands.add("login", "login:login", "Check a server's token, and save it for later use.", data)
    login.epilog = "The token is asked for, or read from a pipe. The Python client uses it too."
    logout = commands.add("logout", "login:logout", "Forget a saved token.")
    for command in (login, logout):
        server = command.add_mutually_exclusive_group()
        server.add_argument("server", nargs="?", metavar="URL", help="default: the server that is used now")
        server.add_argument("--url", help="the same as URL")
        if command is logout:
            server.add_argument("--all", action="store_true", help="forget the tokens of all servers")
    completion = commands.add("completion", "completion:print_script", "Print the script for a shell's completion.")
    completion.add_argument("shell", choices=("bash", "zsh", "fish"))
    completion.epilog = 'Put eval "$(scenebox completion bash)" into ~/.bashrc, or the same with zsh into ~/.zshrc.'
    completion.epilog += " For fish, save the script as ~/.config/fish/completions/scenebox.fish."


def _add_listing_commands(commands: _CommandList, printing: argparse.ArgumentParser) -> None:
    commands.start_group("look at a server")
    commands.add("projects", "listings:projects", "List your projects.", printing)
    commands.add("sets", "listings:sets", "List a project's sets.", printing)
    versions = commands.add("versions", "listings:versions", "List the versions of a set, or of all sets.", printing)
    versions.add_argument("set_id", nargs="?", metavar="SET")

    query = argparse.ArgumentParser(add_help=False, parents=[printing])
    query.add_argument("query", nargs="?", default="", metavar="QUERY", help="default: everything")
    query.add_argument("--objects", action="store_true", help="the annotations that it picks, in place of assets")
    query.add_argument("--predictions", action="store_true", help="take predictions as objects too")
    query.add_argument("--version", metavar="NAME@vN", help="ask a version, as it was frozen")
    commands.add("count", "listings:count", "Count a query's matches.", query)
    search = commands.add("search", "listings:search", "List a query's matches.", query)
    search.epilog = "With --json, each match is one line, with all its metadata and annotations."
    search.add_argument("--sort", metavar="FIELD", help="write --sort=-FIELD for descending order")
    search.add_argument("--limit", type=_parse_count, metavar="N", help="default: all matches")
    search.add_argument("--offset", type=_parse_count, default=0, metavar="N", help="skip the first N")
    search.add_argument(
        "--field",
        dest="fields",
        action="append",
        metavar="FIELD",
        help="a further column of the table, such as weather or asset.width; may be repeated",
    )

    jobs = commands.add("jobs", "listings:jobs", "List the newest jobs, or show one with its problems.", printing)
    one = jobs.add_mutually_exclusive_group()
    one.add_argument("job_id", nargs="?", type=_parse_count, metavar="ID")
    one.add_argument("--wait", type=_parse_count, metavar="ID", help="wait for a job, and fail if it does")
    one.add_argument("--cancel", type=_parse_count, metavar="ID", help="stop a job; what it has finished stays")
    one.add_argument("--retry", type=_parse_count, metavar="ID", help="carry on with a failed or cancelled job")
    jobs.add_argument("--state", choices=("queued", "running", "succeeded", "failed", "cancelled"))
    jobs.add_argument("--limit", type=_parse_count, default=20, metavar="N", help="default: %(default)s")
    commands.add("storage", "listings:storage", "Show what a project has in the store, and its quota.", printing)


def _add_work_commands(
    commands: _CommandList, client: argparse.ArgumentParser, printing: argparse.ArgumentParser
) -> None:
    commands.start_group("work with data")
    dry_run = _build_dry_run_options()
    job = argparse.ArgumentParser(add_help=False, parents=[printing])
    job.add_argument("--strict", action="store_true", help=f"exit with {EXIT_PROBLEMS} if there was any problem")

    index = commands.add("index", "client:index", "Index a folder or bucket prefix, as the server sees it.", job)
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

    table = commands.add(
        "import-metadata", "client:import_metadata", "Merge a table into the assets it names.", job, dry_run
    )
    table.add_argument("file", metavar="FILE")
    table.add_argument("--key", help="the column that names the assets; default: found by its values")

    labels = commands.add("import-annotations", "client:import_annotations", "Import label files.", job, dry_run)
    labels.add_argument("path", metavar="PATH", help="a file, folder or ZIP archive")
    labels.add_argument("--format", default="auto", choices=IMPORT_FORMATS)
    labels.add_argument("--label-source", default=GROUND_TRUTH, help="default: %(default)s")
    for reading in (index, table, labels):
        _add_read_options(reading)

    export = commands.add("export", "client:export", "Write a set or a version to this machine.", job)
    export.add_argument("set_id", metavar="SET", help="a set, a version as name@v1, or splits as train=a,val=b")
    export.add_argument("format", metavar="FORMAT", type=str.lower, choices=EXPORT_FORMATS, help="%(choices)s")
    export.add_argument("path", metavar="PATH", help="a folder, or one file such as train.json")
    export.add_argument("--label-source", action="append", help=f"may be repeated; default: {GROUND_TRUTH}")
    export.add_argument("--media", action=argparse.BooleanOptionalAction, help="default: with media, into a folder")
    export.add_argument("--overwrite", action="store_true", help="replace an export of another set, or an edited one")
    export.add_argument("--skip-missing", action="store_true", help="leave out assets whose original is missing")

    evaluate = commands.add("evaluate", "client:evaluate", "Score a model's predictions on a set or a version.", job)
    evaluate.add_argument("set_id", metavar="SET", help="a set, or a version as name@v1")
    evaluate.add_argument("predictions", metavar="PREDICTIONS", help="the label source to score")
    evaluate.add_argument("--ground-truth", default=GROUND_TRUTH, metavar="SOURCE", help="default: %(default)s")
    evaluate.add_argument("--task", default="detection", choices=EVALUATION_TASKS, help="default: %(default)s")
    evaluate.add_argument("--name", help="default: like 'detector-3 on val'")
    evaluate.add_argument(
        "--class-map",
        action="append",
        type=_parse_class_pair,
        metavar="PREDICTED=LABEL",
        help="the labels' name for a predicted class, or none to leave it out; may be repeated",
    )
    evaluate.add_argument("--sigmas", type=_parse_sigmas, metavar="A,B", help="each keypoint's tolerance")
    evaluate.add_argument("--ignore-unlabelled", action="store_true", help="leave out pixels without a semantic label")

    stream = commands.add("stream", "client:stream", "Stream one epoch through PyTorch and report its speed.", client)
    target = stream.add_mutually_exclusive_group(required=True)
    target.add_argument("set_id", nargs="?", metavar="SET")
    target.add_argument("--query")


def _add_server_commands(commands: _CommandList, data: argparse.ArgumentParser) -> None:
    commands.start_group("run a server (these need the [server] extra)")
    address = argparse.ArgumentParser(add_help=False)
    address.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    address.add_argument("--port", default=8000, type=int, help="default: %(default)s")

    serve = commands.add("serve", "server:serve", "Run the database, web server and worker together.", data, address)
    serve.add_argument(
        "data", nargs="?", metavar="DATA", help="a folder, or a prefix such as s3://bucket/prefix, to index"
    )
    serve.add_argument("--demo", action="store_true", help="without DATA, index a small generated demo")
    serve.add_argument("--stream", action="store_true", help="then stream one epoch of it through PyTorch")

    web = commands.add("web", "server:web", "Run the web server and its refresher, for clusters.", data, address)
    web.add_argument("--inherit-socket", type=int, help=argparse.SUPPRESS)
    worker = commands.add("worker", "server:worker", "Run a worker alone, for clusters.", data)
    worker.add_argument("--prepared", action="store_true", help=argparse.SUPPRESS)
    commands.add("refresher", "server:refresher", "Keep the query cache fresh, as serve and web do.", data)
    manage = commands.add("manage", "server:manage", "Run a Django command on the server's database.", data)
    manage.add_argument("arguments", nargs=argparse.REMAINDER)

    doctor = commands.add("doctor", "server:doctor", "Check the database, workers, disks, sources and store.", data)
    doctor.add_argument("--url", help="of the web server; default: $SCENEBOX_URL, or the one on this data directory")
    doctor.add_argument("--json", action="store_true", help="print the findings as JSON")
    doctor.add_argument("--strict", action="store_true", help=f"exit with {EXIT_PROBLEMS} if there is any warning")

    backup = commands.add("backup", "server:backup", "Write the database, the store and the keys into one file.", data)
    backup.add_argument("file", metavar="FILE")
    backup.add_argument("--without-store", action="store_true", help="for a bucket that is kept safe by other means")
    restore = commands.add("restore", "server:restore", "Bring a backup into a new data directory or database.", data)
    restore.add_argument("file", metavar="FILE")
    clean_up = commands.add(
        "clean-up",
        "server:clean_up",
        "Remove files of the store that nothing refers to.",
        data,
        _build_dry_run_options(),
    )
    clean_up.add_argument("--older-than", type=_parse_hours, default=24, metavar="HOURS", help="default: %(default)s")
