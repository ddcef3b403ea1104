"""Starts jobs, waits for them, and reports what they did."""

import dataclasses
import time
import warnings
from dataclasses import dataclass, field
from typing import Any

from tqdm import tqdm

from scenebox.clients.transport import Transport
from scenebox.errors import SceneBoxWarning, Unavailable, error_from_json, name_some

# Jobs carry on after the server restarts, so a wait should outlast that too.
_MAX_OUTAGE_SECONDS = 120


@dataclass(frozen=True)
class Report:
    """Says what a job did.

    Attributes:
        added: The number of new assets.
        updated: The number of assets that changed.
        unchanged: The number of assets that were already up to date.
        missing: The number of assets whose file has vanished or is broken.
        moved: The number of assets whose file was found at another address.
        conflicts: The number of values that both a person and a file have changed. `conflicts()` lists them.
        settled: The number of conflicts that `settle_conflicts` settled.
        skipped: The number of files that no reader took, by suffix, such as `{".npy": 12}`.
        files: What became of every file that indexing listed. Each entry has a `folder`, `suffix`, `count`, `reason`
            and `outcome`, which is `"asset"`, `"read"` or `"skipped"`. The folder `a/**` includes those in `a`.
        annotations: The number of annotations that the job wrote.
        deleted: The number of files that indexing passed over, because their assets were deleted. `restore_assets`
            brings them back from the trash, and `add_assets` once the trash has been emptied.
        removed_annotations: The number of annotations that an import removed or replaced.
        problems: A `{"path", "reason"}` dict for each file that is broken or odd, ordered by path.
        job_id: The id of the job on the server.
        version: The version that an export of one set holds.
        splits: The version of each split, if several sets were exported.
        source: The source in the store that `add_files` keeps its files in.
        unmatched: The number of rows or label files in an import that name no asset, or several.
        formats: The formats that an import read.
        key: The column of an imported table that named the assets.
        fields: The metadata fields that an import gave.
        preview: The first changes of an import, each as `{"uri", "metadata", "annotations"}`.
        renumbered: The number of earlier frames whose step, or another field of a drive, `extract_frames` changed.
    """

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    missing: int = 0
    annotations: int = 0
    problems: list[dict[str, str]] = field(default_factory=list)
    job_id: int | None = None
    version: str | None = None
    unmatched: int = 0
    formats: list[str] = field(default_factory=list)
    key: str | None = None
    fields: list[str] = field(default_factory=list)
    preview: list[dict[str, Any]] = field(default_factory=list, repr=False)
    removed_annotations: int = 0
    deleted: int = 0
    moved: int = 0
    conflicts: int = 0
    settled: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    files: list[dict[str, Any]] = field(default_factory=list, repr=False)
    splits: dict[str, str] = field(default_factory=dict)
    source: str | None = None
    renumbered: int = 0

    def __str__(self) -> str:
        summary = (
            f"{self.added:,} added, {self.updated:,} updated, {self.unchanged:,} unchanged, {self.missing:,} missing, "
            f"{self.annotations:,} annotations, {len(self.problems):,} problems"
        )
        others = {
            "moved": self.moved,
            "conflicts": self.conflicts,
            "settled": self.settled,
            "renumbered": self.renumbered,
            "skipped": sum(self.skipped.values()),
        }
        summary += "".join(f", {count:,} {name}" for name, count in others.items() if count)
        if self.deleted:
            summary += f", {self.deleted:,} left out as deleted (restore_assets or add_assets brings them back)"
        return summary


def wait_for_job(transport: Transport, job: dict[str, Any]) -> dict[str, Any]:
    """Show the job's progress on a terminal, and return it when it has succeeded. Otherwise raise its error."""
    last_response_at = time.monotonic()
    with tqdm(desc=job["title"][:60], unit="", disable=None, leave=False, delay=0.5) as bar:
        while job["state"] in ("queued", "running"):
            try:
                job = transport.call("GET", f"jobs/{job['id']}/?wait=true")
                last_response_at = time.monotonic()
            except Unavailable:
                if time.monotonic() - last_response_at > _MAX_OUTAGE_SECONDS:
                    raise
            bar.total = job["total"] or None
            reason = job.get("retry_reason")
            bar.set_postfix_str(f"Trying again: {reason}" if reason else "", refresh=bool(reason))
            bar.update(job["done"] - bar.n)
    if job["state"] != "succeeded":
        raise error_from_json(job["error"])
    return job


def run_job(transport: Transport, path: str, request: dict[str, Any]) -> dict[str, Any]:
    """Post a request that starts a job, and return the job when it has succeeded."""
    return wait_for_job(transport, transport.call("POST", path, request, repeatable=False))


def run_job_for_report(transport: Transport, path: str, request: dict[str, Any]) -> Report:
    """Run a job, and return its report."""
    return fetch_report(transport, run_job(transport, path, request))


def run_job_for_set(transport: Transport, path: str, request: dict[str, Any]) -> str:
    """Run a job that makes a set, warn about its problems, and return the set's id."""
    job = run_job(transport, path, request)
    warn_about_problems(fetch_report(transport, job).problems, stacklevel=4)
    return job["result"]["set"]


def post_until_ready(transport: Transport, path: str, request: dict[str, Any]) -> dict[str, Any]:
    """Post to a route that responds with a `job` while it has work to do first, and return its final response."""
    while (response := transport.call("POST", path, request))["job"]:
        wait_for_job(transport, response["job"])
    return response


def fetch_report(transport: Transport, job: dict[str, Any]) -> Report:
    """Return the report of a finished job, with all its problems."""
    report_fields = {report_field.name for report_field in dataclasses.fields(Report)}
    values = {name: value for name, value in job["result"].items() if name in report_fields}
    # The count can be negative, because a file can relabel an asset that the listing did not count.
    values["unchanged"] = max(0, values.get("unchanged", 0))
    values["problems"] = sorted(transport.pages(f"jobs/{job['id']}/problems/"), key=lambda problem: problem["path"])
    values["job_id"] = job["id"]
    return Report(**values)


def warn_about_problems(problems: list[dict[str, str]], stacklevel: int) -> None:
    """Issue one warning for all the problems, if there are any. `stacklevel` counts this function as 1."""
    if problems:
        warnings.warn(SceneBoxWarning(describe_problems(problems), problems), stacklevel=stacklevel)


def describe_problems(problems: list[dict[str, str]]) -> str:
    """List the first few problems for a message, and count the others."""
    return name_some([f"{problem['path']}: {problem['reason']}" for problem in problems[:10]], len(problems))
