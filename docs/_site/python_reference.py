"""Lists the client's public names as directives, which autodoc fills from their docstrings."""

import inspect
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import scenebox
from scenebox import clients, loader, targets
from scenebox.clients import SceneEngineClient
from scenebox.loader.options import StreamOptions

_BUILT_IN_BASES = ":inherited-members: object,dict,tuple,BaseException"


def describe_client() -> Iterator[str]:
    """Yield the client's calls by subject, each of which is one of its base classes."""
    yield "## Connecting"
    yield from _describe_exports(scenebox, inspect.isfunction)
    yield _directive("autoclass", "scenebox.clients.SceneEngineClient", ":members:")
    yield _directive("autoclass", "scenebox.clients.LocalClient()", ":members:", ":show-inheritance:")
    for base in sorted(SceneEngineClient.__bases__, key=lambda base: base.__module__):
        yield f"## {base.__module__.split('.')[2].replace('_', ' ').capitalize()}"
        for name, value in vars(base).items():
            if not name.startswith("_"):
                kind = "automethod" if callable(value) else "autoproperty"
                yield _directive(kind, f"scenebox.clients.SceneEngineClient.{name}")


def describe_results() -> Iterator[str]:
    yield "## Objects"
    yield from _describe_exports(clients, lambda value: SceneEngineClient not in value.__mro__)
    yield "## Dicts"
    yield _directive("automodule", "scenebox.clients.results", ":members:", ":undoc-members:", ":show-inheritance:")
    yield "## Errors"
    yield _directive("automodule", "scenebox.errors", f":members: {', '.join(_list_errors())}", ":show-inheritance:")


def describe_loader() -> Iterator[str]:
    yield "## Streams"
    yield from _describe_exports(loader, lambda value: value is loader.StreamableSet)
    yield "## Helpers and results"
    yield from _describe_exports(loader, lambda value: value is not loader.StreamableSet)
    yield "## Options"
    yield _directive("autoclass", f"{StreamOptions.__module__}.StreamOptions()")
    yield "## Annotation transforms"
    yield _directive("automodule", targets.__name__, ":members:")


def _list_errors() -> list[str]:
    return [name for name in scenebox.__all__ if inspect.isclass(getattr(scenebox, name))]


def _describe_exports(module: ModuleType, is_wanted: Callable[[Any], bool]) -> Iterator[str]:
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if not is_wanted(value):
            continue
        if inspect.isclass(value):
            # The calls make these objects, so the parentheses hide their constructors' arguments.
            fields = ", ".join(getattr(value, "_fields", ()))  # A named tuple's docstring describes them.
            yield _directive("autoclass", f"{path}()", ":members:", f":exclude-members: {fields}", _BUILT_IN_BASES)
        else:
            yield _directive("autofunction", path)


def _directive(kind: str, path: str, *options: str) -> str:
    return "\n".join(["```{eval-rst}", f".. {kind}:: {path}", *(f"   {option}" for option in options), "```"])
