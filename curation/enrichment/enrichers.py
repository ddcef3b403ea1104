"""Teams' own enrichers: functions that packages on the workers declare as entry points."""

import re
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

from PIL import Image

from curation.assets.fields import OWN_FIELDS
from scenebox.errors import InvalidInput, JobFailed, NotFound, name_some

GROUP = "scenebox.enrichers"
Enricher = Callable[[Image.Image], Any]


def installed_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,59}", name) or name in (*OWN_FIELDS, "not", "source", "version_id"):
        raise InvalidInput(
            f"An enricher's name becomes a field of asset, so it cannot be {name[:60]!r}. "
            "Use lower-case letters, digits and _, and none of SceneBox's own names."
        )
    return name


def load_enricher(name: str) -> Enricher:
    found = entry_points(group=GROUP, name=name)
    if not found:
        known = name_some(installed_names()) or "none"
        raise NotFound(f"The worker has no enricher {name!r} among the entry points {GROUP}. It has: {known}.")
    try:
        return found[name].load()
    except Exception as error:
        raise JobFailed(f"The enricher {name} cannot be loaded: {type(error).__name__}: {error}") from None
