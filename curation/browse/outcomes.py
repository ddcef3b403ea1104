"""What a job's page shows once it has succeeded, for the kinds that have more to show than counts."""

from typing import Any

from curation.browse.pages import Visit
from curation.browse.tiles import tiles_by_id
from curation.browse.wording import share, shown_value
from curation.jobs.models import Job

_CAUSES = {"asset.id": "In both sets", "asset.sha256": "The same file", "asset.duplicate_group": "Near duplicates"}
_TEMPLATES = {kind: kind for kind in ("enrich", "embed", "split", "leak_report", "verify", "evict")}
_TEMPLATES |= dict.fromkeys(("keep_best", "pick_diverse", "sample"), "new_set")


def outcome_of(visit: Visit, job: Job) -> dict[str, Any] | None:
    if job.state != Job.State.SUCCEEDED or job.kind not in _TEMPLATES:
        return None
    outcome: dict[str, Any] = {"template": f"browse/jobs/outcomes/{_TEMPLATES[job.kind]}.html"}
    if job.kind == "split":
        outcome["strata"] = [
            (shown_value(each["value"]), [(count, share(count, sum(each["counts"]))) for count in each["counts"]])
            for each in job.result["strata"]
        ]
        outcome["parts"] = [
            part | {name: f"{part[name]:.1%}" for name in ("ratio", "wanted")} for part in job.result["parts"]
        ]
    elif job.kind == "leak_report":
        outcome["causes"] = [_cause(visit, cause) for cause in job.result["causes"]]
    elif job.kind == "embed":
        outcome["space"] = visit.project.spaces.filter(pk=job.params["space"]).first()
    return outcome


def _cause(visit: Visit, cause: dict[str, Any]) -> dict[str, Any]:
    sides = [[list(map(int, each[side])) for side in ("first", "second")] for each in cause["examples"]]
    tiles = tiles_by_id(visit, [id_ for pair in sides for ids in pair for id_ in ids])
    examples = [
        ("" if cause["field"] in _CAUSES else shown_value(each["value"]), [[tiles[id_] for id_ in ids] for ids in pair])
        for each, pair in zip(cause["examples"], sides, strict=True)
    ]
    return cause | {"title": _CAUSES.get(cause["field"], f"The same {cause['field']}"), "examples": examples}
