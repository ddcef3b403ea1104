"""What splitting, comparing and verifying return. Lists of ids are left out of the `repr`, since they can be long."""

from dataclasses import dataclass, field
from typing import Any


class Split(dict[str, str]):
    """`{part: set id}`, with what was reached."""

    def __init__(self, result: dict[str, Any]) -> None:
        parts = result["parts"]
        super().__init__((part["name"], part["set"]) for part in parts)
        self.ratios: dict[str, float] = {part["name"]: part["ratio"] for part in parts}
        self.counts: dict[str, int] = {part["name"]: part["count"] for part in parts}
        self.strata = [each | {"counts": dict(zip(self, each["counts"], strict=True))} for each in result["strata"]]
        """For the 200 commonest values, `{"value", "counts": {part: count}}`."""
        self.groups: int = result["groups"]
        self.kept: int = result["kept"]
        """The assets that an earlier split had put where they are."""
        self.moved: int = result["moved"]


@dataclass(frozen=True)
class LeakReport:
    counts: dict[str, int]
    """By what ties an asset to the first set: `asset.id`, `asset.sha256`, `asset.duplicate_group`, or your field."""
    query: str
    """Matches the second set's assets that leak."""
    ids: list[str] = field(repr=False)

    @property
    def ok(self) -> bool:
        return not self.ids


@dataclass(frozen=True, repr=False)
class VersionDiff:
    added: list[str]
    removed: list[str]
    relabelled: list[str]
    metadata_changed: list[str]
    media_changed: list[str]
    classes: dict[str, tuple[int, int]]
    """For each label whose count has moved, the annotations before and after."""

    def __repr__(self) -> str:
        return f"<Diff: {_counted(self, 'classes')}>"


@dataclass(frozen=True, repr=False)
class Verification:
    overwritten: list[str]
    removed: list[str]
    """Or no longer readable."""
    lost: list[str]
    """Those of the two of which the bucket has kept no object version."""
    problems: list[dict[str, str]]

    @property
    def ok(self) -> bool:
        return not self.lost

    def __repr__(self) -> str:
        return f"<Verification: {_counted(self, 'problems')}>"


def _counted(findings: object, besides: str) -> str:
    return ", ".join(f"{len(ids):,} {name}" for name, ids in vars(findings).items() if name != besides)
