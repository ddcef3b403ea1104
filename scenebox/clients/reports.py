from dataclasses import dataclass, field
from typing import Any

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

    def __str__(self) -> str:
        return (
            f"{self.added:,} added, {self.updated:,} updated, {self.unchanged:,} unchanged, {self.missing:,} missing, "
            f"{self.annotations:,} annotations, {len(self.problems):,} problems"
        )


def report_of(transport: Transport, job: dict[str, Any]) -> Report:
    counts = {name: job["result"].get(name, 0) for name in ("added", "updated", "unchanged", "missing", "annotations")}
    problems = sorted(transport.pages(f"jobs/{job['id']}/problems/"), key=lambda problem: problem["path"])
    return Report(**counts, problems=problems, job_id=job["id"])
