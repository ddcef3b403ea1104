"""The dialogs on a set's page that split, sample, combine and look for leaks, and the results of their jobs."""

from typing import Any

from django.http import HttpResponse

from curation.accounts.access import Access
from curation.browse.fields import MAX_CHOICES, field_choices
from curation.browse.tiles import tiles_by_id
from curation.core.formatting import format_percent, format_value
from curation.core.pages import ProjectRequest, project_page
from curation.core.readable import readable_field
from curation.enrichment.images import count_unmeasured_images
from curation.jobs.models import Job
from curation.jobs.results import job_context
from curation.query.language.fields import SEQUENCE
from curation.query.services import count_assets
from curation.sets.lookup import find_set, members_query
from curation.splits import services
from curation.splits.forms import CombinationForm, LeakReportForm, SampleForm, SplitForm
from curation.splits.groups import has_had_sequences
from curation.splits.jobs import LEAK_REPORT, SPLIT
from scenebox.errors import NotFound

_TOOLS = ("split", "sample", "combine", "leaks")
_DEFAULT_SPLIT_OPTIONS = {"ratios": {"train": 0.8, "val": 0.2}, "seed": 0}
_LEAK_CAUSE_TITLES = {
    "asset.id": "In both sets",
    "asset.sha256": "The same file",
    "asset.duplicate_group": "Near duplicates",
}


@project_page(Access.READ)
def tool_dialog(request: ProjectRequest, set_id: str, tool: str) -> HttpResponse:
    """Show one of the four dialogs. The one for splitting is filled in with the options of the set's last split."""
    if tool not in _TOOLS:
        raise NotFound(f"There is no tool {tool[:40]!r}.")
    asset_set = find_set(request.project, set_id)
    query = members_query(asset_set)
    last_split = asset_set.splits.order_by("pk").last()
    options: Any = last_split.options if last_split else _DEFAULT_SPLIT_OPTIONS
    largest_first = sorted(options["ratios"].items(), key=lambda part: -part[1])
    return request.render(
        f"splits/{tool}.html",
        set=asset_set,
        count=count_assets(request.project, query),
        unmeasured=count_unmeasured_images(request.project, query),
        other_sets=request.project.sets.listed().exclude(pk=asset_set.pk).order_by("-pk")[:MAX_CHOICES],
        fields=field_choices(request.project, limit=MAX_CHOICES),
        has_sequences=has_had_sequences(request.project),
        last_split=last_split,
        options=options,
        ratios=", ".join(f"{name} {100 * ratio:g}" for name, ratio in largest_first),
    )


@project_page(Access.WRITE)
def split_set(request: ProjectRequest, set_id: str) -> HttpResponse:
    job = services.start_split(request.project, request.caller.user, set_id, **request.validate(SplitForm))
    return request.redirect("job", job.pk)


@job_context(SPLIT)
def build_split_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    if job.state != Job.State.SUCCEEDED:
        return {}
    parts = [
        part | {"ratio": f"{part['ratio']:.1%}", "wanted": f"{part['wanted']:.1%}"} for part in job.result["parts"]
    ]
    strata = []
    for stratum in job.result["strata"]:
        total = sum(stratum["counts"])
        cells = [{"count": count, "share": format_percent(count, total)} for count in stratum["counts"]]
        strata.append({"value": format_value(stratum["value"]), "cells": cells})
    return {"parts": parts, "strata": strata}


@project_page(Access.READ, "POST")
def find_leaks(request: ProjectRequest, set_id: str) -> HttpResponse:
    data = request.validate(LeakReportForm)
    job = services.start_leak_report(request.project, request.caller.user, data.pop("other"), set_id, **data)
    return request.redirect("job", job.pk)


@job_context(LEAK_REPORT)
def build_leak_report_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    if job.state != Job.State.SUCCEEDED:
        return {}
    return {"causes": [_describe_leak_cause(request, cause) for cause in job.result["causes"]]}


def _describe_leak_cause(request: ProjectRequest, cause: dict[str, Any]) -> dict[str, Any]:
    """Return the stored cause with a title, and with the tiles of both sides in each example."""
    field = cause["field"]
    ids = [int(id_) for example in cause["examples"] for id_ in example["first"] + example["second"]]
    tiles = tiles_by_id(request, ids)
    examples = [
        {
            # A digest or the id of a duplicate group would tell the reader nothing.
            "value": "" if field in _LEAK_CAUSE_TITLES else format_value(example["value"]),
            "sides": [[tiles[int(id_)] for id_ in example[side]] for side in ("first", "second")],
        }
        for example in cause["examples"]
    ]
    name = "sequence" if field == SEQUENCE.path else readable_field(field)
    return cause | {"title": _LEAK_CAUSE_TITLES.get(field, f"The same {name}"), "examples": examples}


@project_page(Access.WRITE)
def sample_set(request: ProjectRequest, set_id: str) -> HttpResponse:
    job = services.start_sample(request.project, request.caller.user, set_id=set_id, **request.validate(SampleForm))
    return request.redirect("job", job.pk)


@project_page(Access.WRITE)
def combine_sets(request: ProjectRequest, set_id: str) -> HttpResponse:
    data = request.validate(CombinationForm)
    set_ids = [set_id, data.pop("other")]
    asset_set = services.combine_sets(request.project, request.caller.user, set_ids=set_ids, **data)
    return request.redirect("set", asset_set.slug)
