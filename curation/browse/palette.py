"""Gives each class of a project one colour, for good and on every page."""

import zlib

from curation.accounts.models import Project
from curation.browse.outcomes import STYLES
from curation.core.sql import fetch_all
from scenebox.geometry import Annotation

COLOURS = (
    *("#ff5c5c", "#22d3ee", "#ffb224", "#c084fc", "#3ddc84", "#ff7ac6", "#f5f13d", "#6c8cff", "#ff8a4c", "#2dd4bf"),
    *("#b5e853", "#e9b8ff", "#f03dff", "#9fd8ff", "#d9b38c", "#8ab84a", "#ffb3b3", "#2e9fe6", "#a7f3d0", "#c9a400"),
)


class Palette:
    """A class takes the next free colour when it is first shown. Once none is free, its name decides.

    The class list cannot serve for this, since a class enters it only at a commit, and a predicted one never does.
    """

    def __init__(self, project: Project) -> None:
        self._project_id = project.pk
        rows = fetch_all("SELECT coloured_classes FROM assets_ledger WHERE project_id = %s", [project.pk])
        self._classes: list[str] = rows[0][0] if rows else []

    def __getitem__(self, label: str) -> str:
        if label not in self._classes and len(self._classes) < len(COLOURS):
            self._claim_colour(label)
        index = self._classes.index(label) if label in self._classes else zlib.crc32(label.encode())
        return COLOURS[index % len(COLOURS)]

    def get_colour(self, annotation: Annotation) -> str:
        """Return the colour of an annotation's label or, if it is an evaluation's object, of its outcome."""
        return STYLES[annotation["outcome"]].colour if "outcome" in annotation else self[annotation["label"]]

    def _claim_colour(self, label: str) -> None:
        # Another request may have added this class, or taken the last colour, since the list was read.
        for (classes,) in fetch_all(
            """
            UPDATE assets_ledger SET coloured_classes = CASE
                WHEN %s = ANY(coloured_classes) OR cardinality(coloured_classes) >= %s THEN coloured_classes
                ELSE array_append(coloured_classes, %s) END
            WHERE project_id = %s RETURNING coloured_classes
            """,
            [label, len(COLOURS), label, self._project_id],
        ):
            self._classes = classes
