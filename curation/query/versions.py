"""Opens versions for queries, which then see their frozen labels, metadata and fields."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from curation.accounts.models import Project
from curation.assets.catalogue import label_sources
from curation.assets.fields import format_path
from curation.assets.models import Field
from curation.query.columnar.files import DamagedFileError
from curation.query.columnar.versions import CachedSnapshot, open_version
from curation.query.language.fields import Catalogue, FieldRef
from curation.query.language.filters import get_evaluation_name
from curation.query.language.resolver import find_outcomes
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import NotFound, Unavailable

Result = TypeVar("Result")
_MAX_REPAIRS = 5


class VersionCatalogue(Catalogue):
    """Looks up a version's fields. A field that only the project has is known too, and has no values."""

    is_frozen = True

    def __init__(self, project: Project, snapshot: CachedSnapshot) -> None:
        super().__init__(project)
        self.snapshot = snapshot

    def get_prediction_sources(self) -> frozenset[str]:
        """Return none, since a version shows every label source that was chosen for it."""
        return frozenset()

    def _read_field(self, scope: str, keys: tuple[str, ...]) -> FieldRef:
        if counts := self.snapshot.field_counts.get((scope, format_path(keys))):
            return FieldRef(scope, keys, types=frozenset(counts) - {Field.ANY_TYPE})
        return replace(super()._read_field(scope, keys), types=frozenset())


def read_version(project: Project, version: str, read: Callable[[CachedSnapshot], Result]) -> Result:
    """Call `read` with a version's content. If a file proves to be damaged, it is built again and `read` repeated."""
    return read_snapshot(version, lambda: open_version(project, version), read)


def read_snapshot(name: str, open_: Callable[[], CachedSnapshot], read: Callable[[CachedSnapshot], Result]) -> Result:
    """Do as `read_version` does, for the frozen content that `open_` returns."""
    for _ in range(_MAX_REPAIRS):
        try:
            return read(open_())
        except DamagedFileError as error:
            error.discard_file()
    raise Unavailable(f"The cached files of {name} keep being damaged. Check the disk of the server's cache.")


def get_catalogue(project: Project, version: str = "", query: str = "") -> Catalogue:
    """Return the catalogue of a version or else of the project. It knows the evaluation that `query` is about."""
    catalogue = VersionCatalogue(project, open_version(project, version)) if version else Catalogue(project)
    if (name := get_evaluation_name(query)) is not None:
        with suppress(NotFound):  # Running the query reports this, with its position.
            catalogue.outcomes = find_outcomes(project, name)
    return catalogue


def get_label_sources(project: Project, version: str = "") -> list[str]:
    """Return the label sources of a version, or else of the project, with `ground_truth` first."""
    if not version:
        return label_sources(project)
    return sorted(open_version(project, version).get_label_sources(), key=lambda name: (name != GROUND_TRUTH, name))
