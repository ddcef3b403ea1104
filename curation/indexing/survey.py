"""A quick look into a folder or prefix, which shows whether it can be read and is the right one."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from curation.formats.media import get_media_type, has_media_suffix
from curation.storage import Skipped, Storage
from scenebox.constants import COMPANION_SUFFIXES

FILES_SURVEYED = 1_000
_EXAMPLES = 3


@dataclass
class Survey:
    folder: str
    counts: Counter[str] = field(default_factory=Counter)
    """By type of asset, `companion`, `other` and `skipped`."""
    examples: list[str] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        return self.counts.total() < FILES_SURVEYED


def survey(place: Storage, prefix: str) -> Survey:
    found = Survey(place.uri(prefix))
    for item in itertools.islice(place.list(prefix), FILES_SURVEYED):
        if isinstance(item, Skipped):
            found.counts["skipped"] += 1
        elif has_media_suffix(item.key):
            found.counts[get_media_type(item.key)] += 1
            found.examples += [item.key][: _EXAMPLES - len(found.examples)]
        else:
            found.counts["companion" if item.key.lower().endswith(COMPANION_SUFFIXES) else "other"] += 1
    if found.examples:
        with place.open(found.examples[0]) as file:  # A policy may allow listing, and not reading.
            file.read(1)
    return found
