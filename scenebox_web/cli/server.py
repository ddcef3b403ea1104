"""Subcommands that run the server or work on its database."""

import glob
import json
import os
import shlex
import sys
from argparse import Namespace
from contextlib import nullcontext, suppress
from pathlib import Path

from django.conf import settings
from django.core.management import execute_from_command_line
from django.db import connections
from django.urls import reverse

from curation import storage
from scenebox.constants import RUNNING_MESSAGE
from scenebox.errors import name_some
from scenebox.terminal import escape_control_codes
from scenebox_web import runners, startup
from scenebox_web.cli.main import EXIT_FAILED, EXIT_PROBLEMS
from scenebox_web.data_dir import VARIABLE, DataDir
from scenebox_web.demo.dataset import add_drive, write_dataset
from scenebox_web.embedded.postgres import ensure_database_running
from scenebox_web.embedded.stack import (
    Stack,
    Stopped,
    listen,
    raise_on_stop_signals,
    record_address,
    run_web_with_refresher,
    running_stack,
)

_COMMANDS_WITHOUT_DATABASE = (
    "help",
    "--help",
    "-h",
    "version",
    "--version",
    "check",
    "makemigrations",
    "spectacular",
)


def serve(options: Namespace) -> int:
    if options.data:
        storage.open_storage(storage.canonical_root(options.data)).check()
    raise_on_stop_signals()
    with suppress(Stopped), running_stack(DataDir(options.data_dir), options.host, options.port) as stack:
        _index_initial_data(stack, options)
        _print_welcome(stack)
        stack.supervise()
    return 0


def web(options: Namespace) -> int:
    data = _use_data_dir(options)
    data.refuse_if_half_restored()
    if options.inherit_socket:
        # The supervisor that started this process has prepared the database, and runs the refresher.
        startup.start_django()
        runners.create_metrics_folder(data, options.inherit_socket)
        runners.run_web(options.inherit_socket)
        return 0
    with listen(options.host, options.port) as listener:
        startup.start_django()
        startup.prepare()
        startup.ensure_administrator(data, replace_lost_token=False)
        record_address(data, listener)
        return run_web_with_refresher(listener)


def refresher(options: Namespace) -> int:
    _use_data_dir(options).refuse_if_half_restored()
    startup.start_django()
    runners.run_refresher()


def worker(options: Namespace) -> int:
    _use_data_dir(options).refuse_if_half_restored()
    startup.start_django()
    if not options.prepared:
        startup.prepare()
    runners.run_worker()
    return 0


def manage(options: Namespace) -> int:
    data = _use_data_dir(options)
    os.environ["DJANGO_SETTINGS_MODULE"] = "scenebox_web.settings"
    os.environ.setdefault("SCENEBOX_LOG_FORMAT", "text")
    needs_database = options.arguments and options.arguments[0] not in _COMMANDS_WITHOUT_DATABASE
    with ensure_database_running(data) if needs_database or data.database.exists() else nullcontext():
        execute_from_command_line(["scenebox manage", *options.arguments])
    return 0


def backup(options: Namespace) -> int:
    data = _use_data_dir(options)
    with ensure_database_running(data):
        startup.start_django()
        from scenebox_web.maintenance.backup import write_backup

        result = write_backup(data, Path(options.file).expanduser(), with_store=not options.without_store)
    contents = f"the database, the secret key and {result.file_count:,} files of the store"
    print(f"Wrote {options.file}, with {contents}. Keep it secret.")
    if result.missing_keys:
        missing = escape_control_codes(name_some(result.missing_keys))
        print(f"It lacks files that are not in {settings.SCENEBOX_STORE}: {missing}.", file=sys.stderr)
        return EXIT_PROBLEMS
    return 0


def restore(options: Namespace) -> int:
    from scenebox_web.maintenance.restore import restore_backup

    print(restore_backup(_use_data_dir(options), Path(options.file).expanduser()))
    return 0


def clean_up(options: Namespace) -> int:
    with ensure_database_running(_use_data_dir(options)):
        startup.start_django()
        from scenebox_web.maintenance.clean_up import remove_unused

        count = size = 0
        for entry in remove_unused(options.older_than * 3_600, options.dry_run):
            print(escape_control_codes(entry.key))
            count += 1
            size += entry.size
    print(f"{'Would remove' if options.dry_run else 'Removed'} {count:,} files with {size:,} bytes.")
    return 0


def doctor(options: Namespace) -> int:
    from scenebox_web.doctor.examination import examine
    from scenebox_web.doctor.findings import Status, print_report

    findings = examine(_use_data_dir(options), options.url or os.environ.get("SCENEBOX_URL"))
    statuses = print_report(findings, as_json=options.json)
    if Status.FAILED in statuses:
        return EXIT_FAILED
    return EXIT_PROBLEMS if options.strict and Status.WARNING in statuses else 0


def _use_data_dir(options: Namespace) -> DataDir:
    data = DataDir(options.data_dir)
    os.environ[VARIABLE] = str(data.path)
    return data


def _index_initial_data(stack: Stack, options: Namespace) -> None:
    """Index the folder or the demo, if asked to. The client prints any failure, and the server keeps running."""
    if options.data:
        root = storage.canonical_root(options.data)
    elif options.demo:
        root = str(write_dataset(stack.data.demo))
    else:
        return
    if stack.run_client(["index", root]) != 0:
        return
    if not options.data:
        from scenebox_web.demo.seed_data import seed_project

        # The drive's pictures have no labels of their own. Indexed with the scenes, they could fill the first page.
        if add_drive(stack.data.demo):
            stack.run_client(["index", root])
        seed_project(stack.data.demo)
    if options.stream:
        pattern = json.dumps(glob.escape(storage.join(root, "")) + "*")
        stack.run_client(["stream", "--query", f"asset.uri matches {pattern} and not exists(asset.missing)"])


def _print_welcome(stack: Stack) -> None:
    from curation.accounts.passwords import needs_first_password
    from curation.accounts.services import first_administrator, issue_sign_in_code

    lines = [f"{RUNNING_MESSAGE} {stack.url}. Ctrl-C stops it."]
    if administrator := first_administrator():
        link = stack.url + reverse("sign-in-link", args=[issue_sign_in_code(administrator)])
        token_file = shlex.quote(str(stack.data.admin_token))
        lines += [
            f"  Sign in (works once): {link}",
            f"  For Python: export SCENEBOX_TOKEN=$(cat {token_file})",
            f"  Or, once for all shells: scenebox login {stack.url} < {token_file}",
        ]
        if needs_first_password(administrator):
            lines.append(f"  The link asks you to choose a password for the user {administrator}.")
    else:
        lines.append("  It has no administrator. `scenebox manage restore_administrator` makes one.")
    connections.close_all()
    print("\n".join(lines), flush=True)
