"""How the grid and the viewer name, mark and colour the objects of an evaluation."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from curation.accounts.models import Project
from curation.query.evaluations import read_outcome_objects
from curation.query.facets import get_facets
from curation.query.language.resolver import find_outcomes
from scenebox.geometry import Annotation


class OutcomeStyle(NamedTuple):
    """An outcome's words and sign. With the dashes in `tiles.css`, they tell outcomes apart without their colours."""

    word: str
    plural: str
    sign: str
    colour: str


STYLES = {
    "tp": OutcomeStyle("hit", "hits", "✓", "#3ddc84"),
    "fp": OutcomeStyle("false alarm", "false alarms", "✕", "#ff6b8b"),
    "fn": OutcomeStyle("miss", "misses", "○", "#ffd23d"),
    "ignored": OutcomeStyle("ignored", "ignored", "–", "#c3c9d4"),
}
_ERRORS = {
    "place": "badly placed",
    "duplicate": "duplicate",
    "background": "background",
    "missed": "nothing near",
}
_REASONS = {
    "crowd": "it is a crowd, or lies in one",
    "no_keypoints": "it has no labelled keypoints",
    "unusable": "its shape does not suit the task",
    "unknown_class": "the labels lack its class",
    "dropped_class": "the class map leaves it out",
    "over_limit": "the image has too many more confident predictions",
    "not_top": "another class is more confident",
    "size": "its size is out of range",
}


class Tally(NamedTuple):
    """Says how many objects have one outcome."""

    outcome: str
    style: OutcomeStyle
    number: int

    @property
    def text(self) -> str:
        return f"{self.number:,} {self.style.word if self.number == 1 else self.style.plural}"


def tally_objects(annotations: Iterable[Annotation]) -> list[Tally]:
    """Count the objects by outcome. Ordinary annotations have none, and give an empty list."""
    return _to_tallies(Counter(annotation.get("outcome") for annotation in annotations))


def tally_matches(project: Project, query: str, version: str) -> list[Tally]:
    [facet] = get_facets(project, ["object.outcome"], query, len(STYLES), "object", version=version).values()
    return _to_tallies({entry["value"]: entry["count"] for entry in facet["values"]})


def _to_tallies(counts: Mapping[Any, int]) -> list[Tally]:
    return [Tally(outcome, style, counts[outcome]) for outcome, style in STYLES.items() if outcome in counts]


def explain_outcome(annotation: Annotation) -> str:
    """Return words such as "false alarm: labelled cat"."""
    outcome, error = annotation["outcome"], annotation["error"]
    detail = _ERRORS.get(error) or _REASONS.get(annotation["reason"])
    if error == "class":
        detail = f"{'labelled' if outcome == 'fp' else 'taken for'} {annotation['other_label']}"
    return f"{STYLES[outcome].word}: {detail}" if detail else STYLES[outcome].word


def list_outcome_objects(project: Project, evaluation: str, asset_id: int) -> list[Annotation]:
    """Return all that the evaluation with this name holds of one asset."""
    return read_outcome_objects(find_outcomes(project, evaluation), [asset_id])[asset_id]
