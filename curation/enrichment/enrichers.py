"""Loads and runs teams' own enrichers, which are functions that packages on the workers declare as entry points."""

import re
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import orjson
from PIL import Image

from curation.assets.fields import OWN_FIELDS
from curation.formats.values import storable_value
from scenebox.errors import InvalidInput, JobFailed, NotFound, name_some

ENTRY_POINT_GROUP = "scenebox.enrichers"
_MAX_RESULT_BYTES = 64 * 2**10

Enricher = Callable[[Image.Image], Any]


class EnricherResult(NamedTuple):
    """Holds the field that an enricher has computed, unless it has failed, and the problems to report."""

    properties: dict[str, Any]
    problems: list[str]


def list_enricher_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def validate_enricher_name(name: str) -> None:
    """Raise `InvalidInput` unless `asset.<name>` can become a field."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,59}", name) or name in (*OWN_FIELDS, "not", "source", "version_id"):
        raise InvalidInput(
            f"An enricher's name becomes a field of asset, so it cannot be {name[:60]!r}. "
            "Use lower-case letters, digits and _, and none of SceneBox's own names."
        )


def load_enricher(name: str) -> Enricher:
    found = entry_points(group=ENTRY_POINT_GROUP, name=name)
    if not found:
        known = name_some(list_enricher_names()) or "none"
        raise NotFound(
            f"The worker has no enricher {name!r} among the entry points {ENTRY_POINT_GROUP}. It has: {known}."
        )
    try:
        return found[name].load()
    except Exception as error:
        raise JobFailed(f"The enricher {name} cannot be loaded: {type(error).__name__}: {error}") from None


def run_enricher(name: str, enricher: Enricher, image: Image.Image) -> EnricherResult:
    """Run the enricher on a copy of the image. An exception that it raises becomes a problem in the result."""
    problems: list[str] = []
    try:
        text = orjson.dumps(enricher(image.copy()), option=orjson.OPT_SERIALIZE_NUMPY)
        if len(text) > _MAX_RESULT_BYTES:
            raise ValueError(f"Its result has more than {_MAX_RESULT_BYTES:,} bytes.")
        value = orjson.loads(text)
        if value in (None, []):
            value = {}  # An empty object makes the field exist, which records that the enricher has seen the image.
        return EnricherResult(storable_value({name: value}, problems), problems)
    except Exception as error:
        problems.append(f"The enricher {name} failed with {type(error).__name__}: {str(error)[:300]}")
        return EnricherResult({}, problems)
