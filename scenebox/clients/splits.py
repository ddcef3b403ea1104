"""The client's calls for splits, leak reports, samples and combinations of sets."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from scenebox import display
from scenebox.clients.jobs import run_job, run_job_for_set
from scenebox.clients.sets import fetch_member_ids
from scenebox.clients.transport import Transport, as_list
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import SceneBoxWarning


class Split(dict[str, str]):
    """Maps each part of a split, such as `"train"`, to the id of its set.

    Attributes:
        ratios: The share of the assets that each part got.
        counts: The number of assets in each part.
        strata: A `{"value", "counts": {part: count}}` dict for each of the 200 commonest values of `stratify_by`.
        groups: The number of groups whose assets had to stay together.
        kept: The number of assets that stayed where an earlier run had put them.
        moved: The number of assets that had to change parts.
        edited: The number of assets that people have added to a part or removed from one. They stay as they are.
    """

    def __init__(self, result: dict[str, Any]) -> None:
        parts = result["parts"]
        super().__init__((part["name"], part["set"]) for part in parts)
        self.ratios: dict[str, float] = {part["name"]: part["ratio"] for part in parts}
        self.counts: dict[str, int] = {part["name"]: part["count"] for part in parts}
        self.strata = [
            stratum | {"counts": dict(zip(self.keys(), stratum["counts"], strict=True))} for stratum in result["strata"]
        ]
        self.groups: int = result["groups"]
        self.kept: int = result["kept"]
        self.moved: int = result["moved"]
        self.edited: int = result.get("edited", 0)

    def _repr_html_(self) -> str:
        rows = ((name, self.get(name), count, f"{self.ratios[name]:.1%}") for name, count in self.counts.items())
        parts = display.table(("Part", "Set", "Assets", "Share"), rows, len(self.counts))
        return display.card(f"Split of {sum(self.counts.values()):,} assets in {self.groups:,} groups", parts)


@dataclass(frozen=True)
class LeakReport:
    """Lists the assets of a second set that leak from a first one.

    Attributes:
        counts: The number of leaks by the field that links them to the first set: `asset.id`, `asset.sha256`,
            `asset.duplicate_group`, `asset.sequence` if there are drives, or one of `group_by`.
        query: A query that matches the leaking assets. `remove_assets_from_set` takes it.
        ids: The ids of the leaking assets. They are left out of the `repr`, since there can be many.
    """

    counts: dict[str, int]
    query: str
    ids: list[str] = field(repr=False)

    @property
    def ok(self) -> bool:
        """Return whether nothing leaks."""
        return not self.ids

    def _repr_html_(self) -> str:
        causes = display.table(("Linked by", "Assets"), self.counts.items(), len(self.counts))
        title = "Nothing leaks" if self.ok else f"Leaking assets: {len(self.ids):,}"
        return display.card(title, causes, display.facts({"Query": None if self.ok else self.query}))


class SplitCalls:
    """The methods of `SceneEngineClient` that derive sets from other sets. docs/splits.md has the details."""

    _transport: Transport

    def split_set(
        self,
        set_id: str,
        ratios: Mapping[str, float],
        group_by: str | Iterable[str] | None = None,
        stratify_by: str | None = None,
        seed: int = 0,
        label_source: str = GROUND_TRUTH,
        by_sequence: bool = True,
    ) -> Split:
        """Split a set into new sets, keeping each group, each sequence and all duplicates in one part.

        Near duplicates are known only after `enrich`, so run that first. Another call with the same arguments
        brings the same sets up to date, and assets stay where they were.

        Args:
            set_id: The set to split.
            ratios: The share of each part, such as `{"train": 0.8, "val": 0.2}`. They add up to 1 or to 100.
            group_by: One or more fields. Assets that share a value of any of them stay together.
            stratify_by: A field, or `"label"`, whose values every part should have in the same proportions.
            seed: The seed of the random assignment.
            label_source: The label source that `stratify_by="label"` reads.
            by_sequence: Whether each sequence of a drive stays together. Otherwise only each frame does.
        """
        request = {
            "set_id": set_id,
            "ratios": ratios,
            "group_by": as_list(group_by or ()),
            "stratify_by": stratify_by,
            "seed": seed,
            "label_source": label_source,
            "by_sequence": by_sequence,
        }
        return Split(_run_job_and_warn(self._transport, "splits/", request))

    def leak_report(
        self, first: str, second: str, group_by: str | Iterable[str] | None = None, by_sequence: bool = True
    ) -> LeakReport:
        """Find the assets of `second` that are in `first`, have a duplicate there, or share a group with one there.

        Args:
            first: A set or version, such as the training set.
            second: The set or version to check against it.
            group_by: One or more fields. Assets that share a value of any of them are in one group.
            by_sequence: Whether the assets of a sequence are one group too.
        """
        request = {"first": first, "second": second, "group_by": as_list(group_by or ()), "by_sequence": by_sequence}
        result = _run_job_and_warn(self._transport, "leak-reports/", request)
        leaking_set = result["leaking"]["set"]
        return LeakReport(
            counts={cause["field"]: cause["count"] for cause in result["causes"]},
            query=f'in_set("{leaking_set}")',
            ids=fetch_member_ids(self._transport, leaking_set),
        )

    def combine_sets(self, name: str, operation: str, set_ids: Iterable[str], live: bool = False) -> str:
        """Make a set from other sets, and return its id.

        Args:
            name: The new set's name.
            operation: `"union"`, `"intersection"`, or `"difference"`, which is the first set without all the others.
            set_ids: The sets or versions to combine.
            live: Whether the new set follows later changes of the others.
        """
        request = {"name": name, "operation": operation, "set_ids": as_list(set_ids), "live": live}
        return self._transport.call("POST", "combinations/", request, repeatable=False)["id"]

    def sample_set(
        self,
        name: str,
        set_id: str,
        count: int,
        seed: int = 0,
        balance_by: str | None = None,
        label_source: str = GROUND_TRUTH,
    ) -> str:
        """Make a set from a random sample of another, and return its id.

        Args:
            name: The new set's name.
            set_id: The set or version to sample from.
            count: The number of assets to take.
            seed: The seed of the random choice.
            balance_by: A field, or `"label"`, whose values should be as even as possible in the sample.
            label_source: The label source that `balance_by="label"` reads.
        """
        request = {
            "name": name,
            "set_id": set_id,
            "count": count,
            "seed": seed,
            "balance_by": balance_by,
            "label_source": label_source,
        }
        return run_job_for_set(self._transport, "samples/", request)


def _run_job_and_warn(transport: Transport, path: str, request: dict[str, Any]) -> dict[str, Any]:
    """Run a job, issue each of the `warnings` in its result, and return that result."""
    result = run_job(transport, path, request)["result"]
    for warning in result["warnings"]:
        warnings.warn(SceneBoxWarning(warning), stacklevel=3)
    return result
