"""The dialogs that split, sample, combine and compare sets."""

import re
from typing import Any

from django.http import HttpResponse

from curation.accounts.access import Access
from curation.browse.fields import MAX_CHOICES, field_choices
from curation.browse.tiles import tiles_by_id
from curation.core.formatting import format_percent, format_value
from curation.core.pages import ProjectRequest, project_page
from curation.enrichment.pictures import images_matching
from curation.jobs.models import Job
from curation.jobs.results import job_context
from curation.query.services import count_assets
from curation.sets.lookup import find_set, members_query
from curation.splits import leaks, sampling, splitting
from scenebox.errors import InvalidInput, NotFound


@project_page(Access.READ)
def tool_dialog(request: ProjectRequest, set_id: str, tool: str) -> HttpResponse:
    if tool not in ("split", "sample", "combine", "leaks"):
        raise NotFound(f"There is no tool {tool[:40]!r}.")
    asset_set = find_set(request.project, set_id)
    latest = asset_set.splits.order_by("pk").last()
    options: Any = latest.options if latest else {"ratios": {"train": 0.8, "val": 0.2}, "seed": 0}
    largest_first = sorted(options["ratios"].items(), key=lambda part: -part[1])
    return request.render(
        f"splits/{tool}.html",
        set=asset_set,
        count=count_assets(request.project, members_query(asset_set)),
        unmeasured=len(images_matching(request.project, members_query(asset_set), "not exists(asset.phash)")),
        others=request.project.sets.listed().exclude(pk=asset_set.pk).order_by("-pk")[:MAX_CHOICES],
        fields=field_choices(request.project, limit=MAX_CHOICES),
        latest=latest,
        options=options,
        ratios=", ".join(f"{name} {100 * ratio:g}" for name, ratio in largest_first),
    )


@project_page(Access.WRITE)
def split(request: ProjectRequest, set_id: str) -> HttpResponse:
    asked = (
        read_ratios(request.text("ratios")),
        _fields(request, "group_by"),
        request.text("stratify_by"),
        _seed(request),
    )
    source = request.text("label_source")
    return request.redirect(
        "job", splitting.start_split(request.project, request.caller.user, set_id, *asked, source).pk
    )


@project_page(Access.WRITE)
def sample(request: ProjectRequest, set_id: str) -> HttpResponse:
    asked = request.text("name"), set_id, request.number("count"), _seed(request), request.text("balance_by")
    return request.redirect("job", sampling.start_sample(request.project, request.caller.user, *asked).pk)


@project_page(Access.WRITE)
def combine(request: ProjectRequest, set_id: str) -> HttpResponse:
    asked = (
        request.text("name"),
        request.text("operation"),
        [set_id, request.text("other").strip()],
        "live" in request.data,
    )
    return request.redirect("set", sampling.combine_sets(request.project, request.caller.user, *asked).slug)


@project_page(Access.READ, "POST")
def find_leaks(request: ProjectRequest, set_id: str) -> HttpResponse:
    asked = request.text("other").strip(), set_id, _fields(request, "group_by")
    return request.redirect("job", leaks.start_leak_report(request.project, request.caller.user, *asked).pk)


def read_ratios(text: str) -> dict[str, float]:
    """As in `train 80, val 20` or `train: 0.8; val: 0.2`."""
    ratios: dict[str, float] = {}
    for part in filter(str.strip, re.split(r"[;\n/]|,(?![0-9])", text[:2_000].replace("\ufeff", ""))):
        found = re.fullmatch(r"(.*[^\s:=])[\s:=]+([0-9]*[.,]?[0-9]+)\s*%?", part.strip())
        if not found or found[1] in ratios:
            raise InvalidInput(
                f"Give each part once, with its share, as in “train 80, val 20”, not “{part.strip()[:40]}”."
            )
        ratios[found[1]] = float(found[2].replace(",", "."))
    return ratios


def _fields(request: ProjectRequest, name: str) -> list[str]:
    return list(filter(None, request.data.getlist(name)))[:10]


def _seed(request: ProjectRequest) -> int:
    if not re.fullmatch(r"-?[0-9]{1,18}", seed := request.text("seed").strip() or "0"):
        raise InvalidInput("The seed must be a whole number.")
    return int(seed)


_CAUSES = {"asset.id": "In both sets", "asset.sha256": "The same file", "asset.duplicate_group": "Near duplicates"}


def _cause(request: ProjectRequest, cause: dict[str, Any]) -> dict[str, Any]:
    sides = [[list(map(int, each[side])) for side in ("first", "second")] for each in cause["examples"]]
    tiles = tiles_by_id(request, [id_ for pair in sides for ids in pair for id_ in ids])
    examples = [
        (
            "" if cause["field"] in _CAUSES else format_value(each["value"]),
            [[tiles[id_] for id_ in ids] for ids in pair],
        )
        for each, pair in zip(cause["examples"], sides, strict=True)
    ]
    return cause | {"title": _CAUSES.get(cause["field"], f"The same {cause['field']}"), "examples": examples}


@job_context(splitting.SPLIT)
def split_job_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    if job.state != Job.State.SUCCEEDED:
        return {}
    strata = [
        (format_value(each["value"]), [(count, format_percent(count, sum(each["counts"]))) for count in each["counts"]])
        for each in job.result["strata"]
    ]
    parts = [part | {name: f"{part[name]:.1%}" for name in ("ratio", "wanted")} for part in job.result["parts"]]
    return {"strata": strata, "parts": parts}


@job_context(leaks.LEAKS)
def leak_report_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    if job.state != Job.State.SUCCEEDED:
        return {}
    return {"causes": [_cause(request, cause) for cause in job.result["causes"]]}
