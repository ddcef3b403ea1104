"""The client's calls that make sets, freeze them, and look back at their versions."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

from scenebox.clients.findings import LeakReport, Split, Verification, VersionDiff
from scenebox.clients.jobs import answer_after_jobs, run_job
from scenebox.clients.reports import report_of, set_made_by
from scenebox.clients.transport import Transport, as_list, segment
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import SceneBoxWarning


class SetCalls:
    _transport: Transport

    def create_set(
        self, name: str, query: str | None = None, ids: Iterable[str] | None = None, live: bool = False
    ) -> str:
        """Returns the set's id, a slug of the name."""
        request = {"name": name, "live": live, **_choice(query, ids)}
        return self._transport.call("POST", "sets/", request, repeatable=False)["id"]

    def add_assets_to_set(self, set_id: str, query: str | None = None, ids: Iterable[str] | None = None) -> int:
        """Returns how many were not members before."""
        return self._transport.call("POST", f"sets/{segment(set_id)}/add/", _choice(query, ids))["changed"]

    def remove_assets_from_set(self, set_id: str, query: str | None = None, ids: Iterable[str] | None = None) -> int:
        """Returns how many were members."""
        return self._transport.call("POST", f"sets/{segment(set_id)}/remove/", _choice(query, ids))["changed"]

    def assets_in_set(self, set_id: str) -> list[str]:
        ids: list[str] = []
        cursor = ""
        while True:
            page = self._transport.call("GET", f"sets/{segment(set_id)}/assets/?limit=100000{cursor}")
            ids += page["results"]
            if not page["next_cursor"]:
                return ids
            cursor = f"&cursor={quote(page['next_cursor'])}"

    def commit_set(self, set_id: str, message: str = "", label_sources: Iterable[str] = (GROUND_TRUTH,)) -> str:
        """Freezes the set, and returns `"name@vN"`. A set that has not changed keeps its newest version."""
        request = {"message": message, "label_sources": as_list(label_sources)}
        return run_job(self._transport, f"sets/{segment(set_id)}/versions/", request)["result"]["version"]

    def split_set(
        self,
        set_id: str,
        ratios: Mapping[str, float],
        group_by: str | Iterable[str] | None = None,
        stratify_by: str | None = None,
        seed: int = 0,
        label_source: str = GROUND_TRUTH,
    ) -> Split:
        """Keeps each group and all duplicates on one side. `stratify_by` is a field, or "label".

        With the same arguments it brings the same sets up to date, and assets stay where they were.
        """
        request = {"set_id": set_id, "ratios": ratios, "group_by": as_list(group_by or ()), "stratify_by": stratify_by}
        return Split(self._warned_result("splits/", request | {"seed": seed, "label_source": label_source}))

    def leak_report(self, first: str, second: str, group_by: str | Iterable[str] | None = None) -> LeakReport:
        """The assets of `second` that are in `first`, have a duplicate there, or share a group with one there."""
        request = {"first": first, "second": second, "group_by": as_list(group_by or ())}
        result = self._warned_result("leak-reports/", request)
        counts, leaking = {cause["field"]: cause["count"] for cause in result["causes"]}, result["leaking"]["set"]
        return LeakReport(counts, f'in_set("{leaking}")', self.assets_in_set(leaking))

    def combine_sets(self, name: str, operation: str, set_ids: Iterable[str], live: bool = False) -> str:
        """`operation` is union, intersection, or difference: the first set without all the others."""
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
        """Makes a set of `count` members. With `balance_by`, a field or "label", its values are as even as can be."""
        request = {"name": name, "set_id": set_id, "count": count, "seed": seed, "balance_by": balance_by}
        return set_made_by(self._transport, "samples/", request | {"label_source": label_source})

    def versions(self, set_id: str) -> list[dict[str, Any]]:
        """Oldest first, each with its `id`, `author`, `message`, `query`, `asset_count` and `created_at`."""
        return list(self._transport.pages(f"sets/{segment(set_id)}/versions/"))

    def diff_versions(self, old: str, new: str) -> VersionDiff:
        found = answer_after_jobs(self._transport, "diffs/", {"old": old, "new": new})
        classes = {each["label"]: (each["old"], each["new"]) for each in found["classes"]}
        return VersionDiff(**found["ids"], classes=classes)

    def verify(self, version: str) -> Verification:
        """Reads every original of the version, and lists those that have been overwritten or removed since."""
        job = run_job(self._transport, "verifications/", {"version": version})
        ids = {name: self.assets_in_set(found["set"]) for name, found in job["result"]["findings"].items()}
        return Verification(**ids, problems=report_of(self._transport, job).problems)

    def evict_shards(self, version: str) -> dict[str, int]:
        """Frees their space, if `verify` passes. Streaming builds them again. Needs an administrator."""
        return run_job(self._transport, "evictions/", {"version": version})["result"]

    def _warned_result(self, path: str, request: dict[str, Any]) -> dict[str, Any]:
        result = run_job(self._transport, path, request)["result"]
        for warning in result["warnings"]:
            warnings.warn(SceneBoxWarning(warning), stacklevel=3)
        return result


def _choice(query: str | None, ids: Iterable[str] | None) -> dict[str, Any]:
    return {"query": query, "ids": None if ids is None else as_list(ids)}
