"""Describes what a server offers to its users and stores by name. It needs no database.

Each topic is a list of statements. A later version is compatible if it makes all the statements of an earlier one.
"""

import argparse
import ast
import gc
import itertools
import os
import pkgutil
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from unittest import mock

import django
from django.apps import apps
from django.conf import settings
from django.core import management
from django.test import RequestFactory
from django.urls import URLResolver, get_resolver

TREE = Path.cwd()
PACKAGES = ("scenebox", "scenebox_web", "curation", "streaming")
SETTING_NAME = re.compile(r"(SCENEBOX|AZURE|CELERY|DATABASE)_[A-Z0-9_]*[A-Z]")
METHODS = ("get", "post", "put", "patch", "delete")


def main():
    variables = set_up_django()
    project = tomllib.loads((TREE / "pyproject.toml").read_text())["project"]
    routes = list(walk_routes(get_resolver().url_patterns))
    operations = list(describe_operations())
    topics = {
        "routes": describe_routes(routes),
        "api": operations,
        "audit actions": describe_audit_actions(routes),
        "commands": [*describe_commands(project["scripts"]), *describe_management_commands()],
        "settings": describe_settings(variables),
        "packaging": describe_packaging(project),
        "jobs": describe_jobs(),
    }
    return {topic: sorted(set(statements)) for topic, statements in topics.items()}


def set_up_django():
    """Start Django, and return the environment variables that it looked up."""
    os.environ.update(DJANGO_SETTINGS_MODULE="scenebox_web.settings", SCENEBOX_SECRET_KEY="only for tests")
    with mock.patch.object(os.environ, "get", wraps=os.environ.get) as get:
        django.setup()
    return {call.args[0] for call in get.call_args_list}


def walk_routes(patterns, prefix="", namespace=""):
    """Yield the URL, the name and the view of every route."""
    for pattern in patterns:
        url = prefix + str(pattern.pattern)
        if isinstance(pattern, URLResolver):
            inner = f"{namespace}{pattern.namespace}:" if pattern.namespace else namespace
            yield from walk_routes(pattern.url_patterns, url, inner)
        else:
            # The admin has one pattern that lists all its apps, and a new app takes no address away.
            apps = re.search(r"\(\?P<app_label>([\w|]+)\)", url)
            for each in [url.replace(apps[0], app) for app in apps[1].split("|")] if apps else [url]:
                yield f"/{each}", pattern.name and namespace + pattern.name, pattern.callback


def describe_routes(routes):
    for url, name, view in routes:
        yield url
        if name:
            yield f"{url} is named {name}"
        if not url.startswith("/admin/"):
            yield from (f"{url} takes {method}" for method in find_methods(url, view))


def find_methods(url, view):
    if view_class := getattr(view, "view_class", None):
        return [method for method in METHODS if hasattr(view_class, method)]
    # A function view names its methods when it refuses another one.
    response = view(RequestFactory().trace("/"), **dict.fromkeys(re.findall(r"<(?:\w+:)?(\w+)>", url), "1"))
    return [method for method in METHODS if method.upper() in response["Allow"]]


def describe_audit_actions(routes):
    """Pages take their actions from their routes' names, so this describes the API alone."""
    for url, _, view in routes:
        view_class = getattr(view, "view_class", None)
        for method, access in getattr(view_class, "access", {}).items():
            if method != "get" and access.name != "READ":
                yield f"{method} {url} is logged as {get_audit_action(view_class, method)!r}"


def get_audit_action(view_class, method):
    if hasattr(view_class, "audit_actions"):
        return view_class.audit_actions.get(method)
    # The first release took the action from the first sentence of the handler's docstring.
    return re.split(r"\.\s", f"{getattr(view_class, method).__doc__} ")[0]


def describe_operations():
    from drf_spectacular.generators import SchemaGenerator
    from drf_spectacular.settings import patched_settings

    # By default the schema calls every field of a PATCH optional, whatever its serializer requires.
    with patched_settings({"COMPONENT_SPLIT_PATCH": False}):
        document = SchemaGenerator().get_schema(public=True)
    components = document["components"]["schemas"]
    for url, operations in document["paths"].items():
        for method, operation in operations.items():
            subject = f"{method} {url}"
            yield f"{subject} is {operation['operationId']}"
            for parameter in operation.get("parameters", []):
                name = f"{subject} takes {parameter['name']} in the {parameter['in']}"
                yield f"{name} (required)" if parameter.get("required") else name
            for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
                yield from describe_request(f"{subject} takes {media_type} body", content["schema"], components)
            for status, response in operation["responses"].items():
                yield f"{subject} answers {status}"
                for content in response.get("content", {}).values():
                    for field, _, _ in walk_fields(f"{subject} answers {status} body", content["schema"], components):
                        yield field


def describe_request(subject, body, components):
    for field, schema, is_required in walk_fields(subject, body, components):
        yield field
        if is_required:
            yield f"{field} (required)"
        if "type" in schema:
            yield f"{field} as {schema['type']}"
        if schema.get("nullable"):
            yield f"{field} as null"
        if "default" in schema:
            yield f"{field} with the default {schema['default']!r}"
        yield from (f"{field} as {choice!r}" for choice in schema.get("enum", []))


def walk_fields(path, schema, components, is_required=False):
    """Yield the path and schema of every field at any depth, and whether it is required."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        # Leaving the component out ends the walk of a schema that contains itself.
        yield from walk_fields(path, components.get(name, {}), components | {name: {}}, is_required)
        return
    yield path, schema, is_required
    for alternative in [*schema.get("allOf", []), *schema.get("oneOf", []), *schema.get("anyOf", [])]:
        yield from walk_fields(path, alternative, components)
    if "items" in schema:
        yield from walk_fields(f"{path}[]", schema["items"], components)
    for name, field in schema.get("properties", {}).items():
        yield from walk_fields(f"{path}.{name}", field, components, name in schema.get("required", []))


def describe_commands(scripts):
    for name, entry_point in scripts.items():
        yield f"{name} runs {entry_point}"
        patch = mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit)
        with patch as parse_args, suppress(SystemExit):
            pkgutil.resolve_name(entry_point)()
        yield from describe_parser(name, parse_args.call_args.args[0])


def describe_management_commands():
    for name, app in management.get_commands().items():
        yield f"manage {name}"
        if app.split(".")[0] in PACKAGES:
            parser = management.load_command_class(app, name).create_parser("manage", name)
            yield from describe_parser(f"manage {name}", parser)


def describe_parser(command, parser):
    yield command
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from describe_parser(f"{command} {name}", subparser)
        elif action.help != argparse.SUPPRESS:
            for name in action.option_strings or [f"argument {positionals.index(action) + 1}"]:
                yield f"{command} {name} has nargs {action.nargs!r} and the default {action.default!r}"
                yield from (f"{command} {name} takes {choice}" for choice in action.choices or [])
                if action.required:
                    yield f"{command} {name} (required)"


def describe_settings(variables):
    """Commands and the client read some variables only later, so the source is searched for their names too."""
    names = set(variables)
    for package in PACKAGES:
        for path in (TREE / package).rglob("*.py"):
            if SETTING_NAME.search(source := path.read_text()):
                names |= {str(node.value) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)}
    yield from (f"{name} is read" for name in names if SETTING_NAME.fullmatch(name))
    for name in dir(settings):
        if name.startswith("SCENEBOX_") or name.endswith("_COOKIE_NAME"):
            yield f"{name} is {getattr(settings, name)!r} by default".replace(str(TREE), "")


def describe_packaging(project):
    yield f"The distribution is {project['name']}"
    yield from (f"It has the extra {extra}" for extra in project["optional-dependencies"])
    for path in ("manage.py", "scenebox_web/wsgi.py", "scenebox_web/celery.py", "docker/compose.yaml"):
        if (TREE / path).exists():
            yield f"It has {path}"


def describe_jobs():
    """Job rows hold their kind's name, and chunk rows their step's name. New phases may come between the old ones."""
    from celery import current_app

    current_app.loader.import_default_modules()
    yield from (f"Messages name the task {name}" for name in current_app.tasks if name.startswith("scenebox"))
    for kind in (candidate for candidate in gc.get_objects() if type(candidate).__name__ == "JobKind"):
        phases = list(map(get_step_name, kind.phases))
        yield from (f"{kind.name} has the phase {name}" for name in phases)
        yield from (f"{kind.name} runs {first} before {later}" for first, later in itertools.combinations(phases, 2))
        yield from (f"{kind.name} spawns {get_step_name(step)}" for step in kind.spawned)
    yield from (f"{model._meta.app_label} has the table {model._meta.db_table}" for model in apps.get_models())


def get_step_name(step):
    # The first release stored the name of the step's function.
    return getattr(step, "name", None) or step.__name__
