"""Subcommands that run the server or work on its database."""

import glob
import json
import os
import shlex
from argparse import Namespace
from contextlib import ExitStack, suppress

from django.core.management import execute_from_command_line
from django.db import connections
from django.urls import reverse

from curation import storage
from scenebox.errors import NotFound
from scenebox_web import roles, startup
from scenebox_web.data_dir import SOCKET_FOLDER, VARIABLE, DataDir
from scenebox_web.demo.files import generate
from scenebox_web.embedded.postgres import is_answering, running_postgres
from scenebox_web.embedded.processes import stop_leftovers
from scenebox_web.embedded.stack import Stack, Stopped, raise_on_stop_signals, running_stack
from scenebox_web.listener import listen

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
        _bring_in_data(stack, options)
        _greet(stack)
        stack.supervise()
    return 0


def web(options: Namespace) -> int:
    data = _use_data_dir(options)
    descriptor = options.inherit_socket or listen(options.host, options.port).detach()
    startup.start_django()
    if not options.inherit_socket:
        startup.check_store()
        startup.prepare_database()
        startup.ensure_administrator(data, replace_lost_token=False)
    roles.run_web(descriptor)
    return 0


def worker(options: Namespace) -> int:
    _use_data_dir(options)
    startup.start_django()
    if not options.prepared:
        startup.prepare_database()
    roles.run_worker()
    return 0


def manage(options: Namespace) -> int:
    """Uses the running server's database, or starts the embedded one for as long as the command runs."""
    data = _use_data_dir(options)
    os.environ["DJANGO_SETTINGS_MODULE"] = "scenebox_web.settings"
    socket_folder = data.recall(SOCKET_FOLDER)
    with ExitStack() as cleanup:
        if not os.environ.get("DATABASE_URL") and not (socket_folder and is_answering(socket_folder)):
            if data.database.exists():
                cleanup.enter_context(data.locked())
                stop_leftovers(data)
                cleanup.enter_context(running_postgres(data))
                cleanup.callback(connections.close_all)
            elif options.arguments and options.arguments[0] not in _COMMANDS_WITHOUT_DATABASE:
                raise NotFound(f"{data.path} has no database yet. Run `scenebox serve` once, or give --data-dir.")
        execute_from_command_line(["scenebox manage", *options.arguments])
    return 0


def _use_data_dir(options: Namespace) -> DataDir:
    data = DataDir(options.data_dir)
    os.environ[VARIABLE] = str(data.path)
    return data


def _bring_in_data(stack: Stack, options: Namespace) -> None:
    """A failure here has been printed by the client, and is no reason to stop serving."""
    if options.data:
        root = storage.canonical_root(options.data)
    elif options.demo:
        root = str(generate(stack.data.demo))
    else:
        return
    if stack.run_client(["index", root]) != 0:
        return
    if not options.data:
        from scenebox_web.demo.furnishing import furnish

        furnish(stack.data.demo)
    if options.stream:
        pattern = json.dumps(glob.escape(storage.join(root, "")) + "*")
        stack.run_client(["stream", "--query", f"asset.uri matches {pattern} and not exists(asset.missing)"])


def _greet(stack: Stack) -> None:
    from curation.accounts.services import first_administrator, issue_sign_in_code

    lines = [f"SceneBox is running at {stack.url}. Ctrl-C stops it."]
    if administrator := first_administrator():
        link = stack.url + reverse("sign-in-link", args=[issue_sign_in_code(administrator)])
        token_file = shlex.quote(str(stack.data.admin_token))
        lines += [
            f"  Sign in (works once): {link}",
            f"  For Python: export SCENEBOX_TOKEN=$(cat {token_file})",
        ]
    connections.close_all()
    print("\n".join(lines), flush=True)
