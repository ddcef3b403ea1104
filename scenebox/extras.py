"""Imports a library that only some calls need."""

import importlib
from types import ModuleType

from scenebox.errors import SceneBoxError


def import_extra(module: str, advice: str) -> ModuleType:
    """Return the module, or raise an error that names what is missing and gives this advice."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SceneBoxError(f"This call needs {error.name}. {advice}") from None
