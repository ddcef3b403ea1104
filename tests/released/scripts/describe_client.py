"""Describes the public names of the `scenebox` package, and their signatures."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import sys
import typing
from pathlib import Path

import scenebox

PACKAGES_WITH_ALL = ("scenebox", "scenebox.clients", "scenebox.loader", "scenebox.loader.pytorch")
WHOLLY_PUBLIC_MODULES = ("scenebox.errors", "scenebox.geometry", "scenebox.targets")
# The client's messages tell users to pass one of these.
NAMED_IN_MESSAGES = ("scenebox.constants.AssetsConstants",)
PUBLIC_SPECIAL_METHODS = ("__len__", "__iter__")


def main():
    """Return a description of each public name. `a.b().c` is the member `c` of what `a.b` returns."""
    public = find_public_objects()
    names = {}
    for path, value in public.items():
        describe(path, value, names, public.values())
    return names


def find_public_objects():
    paths = [*NAMED_IN_MESSAGES, *find_documented_paths()]
    for package in PACKAGES_WITH_ALL:
        paths += [f"{package}.{name}" for name in importlib.import_module(package).__all__]
    for name in WHOLLY_PUBLIC_MODULES:
        members = vars(importlib.import_module(name)).items()
        paths += [f"{name}.{member}" for member, value in members if member[0] != "_" and is_ours(value)]
    return {path: pkgutil.resolve_name(path) for path in paths}


def find_documented_paths():
    tree = Path(scenebox.__file__).parents[1]
    text = "".join(page.read_text() for page in [tree / "README.md", *tree.glob("docs/*.md")])
    for path in set(re.findall(r"`(scenebox(?:\.\w+)+)`", text)):
        try:
            pkgutil.resolve_name(path)
        except (ImportError, AttributeError):
            continue  # It is the name of a file, a key or an entry point.
        yield path


def describe(path, value, names, public):
    names[path] = {}
    if inspect.isclass(value):
        describe_class(path, value, names, public)
    elif inspect.isroutine(value) and callable(value):  # A cached property passes for a routine.
        names[path] = {"parameters": describe_parameters(value)}
        for returned in find_annotated_classes(value, "return"):
            if returned not in public and "()" not in path and not typing.is_typeddict(returned):
                describe_members(f"{path}()", returned, names, public)
    elif isinstance(value, str | int):
        names[path] = {"value": value}


def describe_class(path, cls, names, public):
    names[path] = {"bases": [base.__name__ for base in cls.__mro__[1:] if base in public or not is_ours(base)]}
    if inspect.isfunction(cls.__init__) and can_users_construct(cls, public):
        names[path]["parameters"] = describe_parameters(cls)
    describe_members(path, cls, names, public)


def describe_members(path, cls, names, public):
    for base in filter(is_ours, cls.__mro__):
        for name in [*vars(base), *inspect.get_annotations(base)]:
            if name[0] != "_" or name in PUBLIC_SPECIAL_METHODS:
                describe(f"{path}.{name}", getattr(cls, name, None), names, public)


def can_users_construct(cls, public):
    """Users cannot, if the constructor takes an object of one of the package's private classes."""
    if dataclasses.is_dataclass(cls):
        return True
    parameters = inspect.signature(cls).parameters
    return all(needed in public for name in parameters for needed in find_annotated_classes(cls.__init__, name))


def find_annotated_classes(function, parameter):
    """Return the package's own classes that the annotation of a parameter, or of "return", names."""
    if not is_ours(function):
        return []
    namespace = vars(sys.modules[function.__module__])
    words = re.findall(r"\w+", str(inspect.get_annotations(function).get(parameter)))
    return [namespace[word] for word in words if inspect.isclass(namespace.get(word)) and is_ours(namespace[word])]


def describe_parameters(function):
    return [
        {
            "name": parameter.name,
            "kind": parameter.kind.name,
            "default": None if parameter.default is parameter.empty else repr(parameter.default),
        }
        for parameter in inspect.signature(function).parameters.values()
    ]


def is_ours(value):
    is_definition = inspect.isclass(value) or inspect.isroutine(value)
    return is_definition and str(getattr(value, "__module__", "")).split(".")[0] == "scenebox"
