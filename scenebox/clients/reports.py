from dataclasses import dataclass, field, fields
from typing import Any

from scenebox.clients.jobs import run_job
from scenebox.clients.records import warn_of
from scenebox.clients.transport import Transport


@dataclass(frozen=True)
class Report:
    """What a job did. The first four counts are of assets; `annotations` counts those that it wrote."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    missing: int = 0
    annotations: int = 0
    problems: list[dict[str, str]] = field(default_factory=list)
    job_id: int | None = None
    version: str | None = None
    """What an export holds."""
    unmatched: int = 0
    """The rows or label files of an import that name no asset, or several."""
    formats: list[str] = field(default_factory=list)
    key: str | None = None
    """The column that named the assets."""
    fields: list[str] = field(default_factory=list)
    preview: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """The first changes of an import, as `{"uri", "metadata", "annotations"}`."""

    def __str__(self) -> str:
        return (
            f"{self.added:,} added, {self.updated:,} updated, {self.unchanged:,} unchanged, {self.missing:,} missing, "
            f"{self.annotations:,} annotations, {len(self.problems):,} problems"
        )


def report_of(transport: Transport, job: dict[str, Any]) -> Report:
    result = {entry.name: job["result"][entry.name] for entry in fields(Report) if entry.name in job["result"]}
    # A file can relabel an asset that the listing did not count, such as a missing one.
    result["unchanged"] = max(0, result.get("unchanged", 0))
    problems = sorted(transport.pages(f"jobs/{job['id']}/problems/"), key=lambda problem: problem["path"])
    result.update(problems=problems, job_id=job["id"])
    return Report(**result)


def set_made_by(transport: Transport, path: str, request: dict[str, Any]) -> str:
    job = run_job(transport, path, request)
    warn_of(report_of(transport, job).problems, stacklevel=4)
    return job["result"]["set"]
