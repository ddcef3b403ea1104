"""The page of one evaluation, the comparison of two, and the links from their figures to the grid."""

from contextlib import suppress
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from curation.accounts.access import Access
from curation.browse.fields import MAX_CHOICES
from curation.browse.tiles import page_of_tiles
from curation.browse.versions import waits_for_versions
from curation.browse.view_state import ViewState
from curation.core.pages import ProjectRequest, project_page
from curation.core.snippets import connect_snippet
from curation.evaluation import analysis, charts, frozen, queries, wording
from curation.evaluation.forms import ComparisonForm, GridLinkForm, ReportForm, SliceForm
from curation.evaluation.links import GridLinks, find_grid_url
from curation.evaluation.models import Evaluation
from curation.evaluation.report import PARTS, Report
from curation.evaluation.services import get_evaluation, list_evaluations
from curation.evaluation.similar import find_similar_unlabelled
from curation.query.columnar.versions import VersionNotReady
from curation.query.language.filters import all_of
from curation.query.language.parser import literal
from curation.query.services import count_assets
from scenebox.errors import InvalidInput, NotFound

_EXAMPLES_SHOWN = 4


@project_page(Access.READ)
@waits_for_versions
def evaluation_page(request: ProjectRequest, evaluation_id: int) -> HttpResponse:
    """Show an evaluation's summary. The page then asks for its other parts, each with the same parameters."""
    report = _open_report(request, evaluation_id)
    context = _describe_report(report) | report.describe_notes()
    try:
        context |= report.summarize()
    except (InvalidInput, NotFound) as error:
        context["error"] = error
    snippets = {"Python": connect_snippet(request) + report.build_snippet()}
    return request.render("evaluation/evaluation.html", snippets=snippets, **context)


@project_page(Access.READ)
def evaluation_part(request: ProjectRequest, evaluation_id: int, part: str) -> HttpResponse:
    if part not in PARTS:
        raise NotFound(f"An evaluation's page has no part {part[:40]!r}.")
    report = _open_report(request, evaluation_id)
    try:
        context = _describe_report(report) | PARTS[part](report)
    except VersionNotReady:
        return request.render("evaluation/_preparing.html")
    return request.render(f"evaluation/parts/{part}.html", **context)


def _open_report(request: ProjectRequest, evaluation_id: int) -> Report:
    return Report(get_evaluation(request.project, evaluation_id), request.validate(ReportForm))


def _describe_report(report: Report) -> dict[str, Any]:
    task = report.evaluation.task
    return {
        "evaluation": report.evaluation,
        "task": wording.TASKS[task],
        "fit": wording.get_fit_measure(task),
        "choices": report.choices,
        "query": report.query,
        "links": report.links,
    }


@project_page(Access.READ)
@waits_for_versions
def open_in_grid(request: ProjectRequest, evaluation_id: int) -> HttpResponse:
    evaluation = get_evaluation(request.project, evaluation_id)
    return redirect(find_grid_url(evaluation, request.validate(GridLinkForm)))


@project_page(Access.READ)
@waits_for_versions
def open_similar(request: ProjectRequest, evaluation_id: int) -> HttpResponse:
    """Open the unlabelled assets that look like a slice. Without vectors, those that meet its query have to do."""
    evaluation, query = get_evaluation(request.project, evaluation_id), request.validate(SliceForm)["q"]
    ids = frozen.select_ids(evaluation, query)
    try:
        similar = find_similar_unlabelled(evaluation, ids)
    except (InvalidInput, NotFound) as error:
        alike = all_of(query, f"not labelled({literal(evaluation.ground_truth)})")
        with suppress(InvalidInput, NotFound):  # Today's assets may lack a field that the frozen ones have.
            if count_assets(request.project, alike):
                messages.info(request.http, f"These unlabelled assets match the slice's query. {error}")
                return redirect(queries.grid_url(request.project, alike, objects=False))
        return request.render("evaluation/nothing_similar.html", evaluation=evaluation, query=query, error=error)
    unranked = f" {similar.without_vector:,} more have no vector to compare." if similar.without_vector else ""
    messages.info(request.http, f"These are the unlabelled assets that look most like the slice.{unranked}")
    return redirect(queries.grid_url(request.project, similar.query, objects=False))


@project_page(Access.READ)
def comparison_page(request: ProjectRequest) -> HttpResponse:
    """Show the choice of two evaluations. Their differences take seconds, so the page asks for those afterwards."""
    project, data = request.project, request.validate(ComparisonForm)
    listed = list_evaluations(project)
    evaluation = get_evaluation(project, data["evaluation"]) if data["evaluation"] else listed.first()
    if evaluation is None:
        return request.redirect("models")
    baseline = get_evaluation(project, data["baseline"]) if data["baseline"] else _choose_baseline(evaluation)
    context = {"evaluation": evaluation, "baseline": baseline, "query": data["q"]}
    try:
        if baseline and request.targets("comparison"):
            context |= _compare(request, evaluation, baseline, data["q"])
            return request.render("evaluation/_comparison.html", **context)
        frozen.select_ids(evaluation, data["q"])
    except VersionNotReady:
        if request.is_htmx:
            return request.render("evaluation/_preparing.html")
    except (InvalidInput, NotFound) as error:
        if request.is_htmx:
            raise
        context["error"] = error
    choices = dict(listed.values_list("pk", "name")[:MAX_CHOICES])
    choices |= {each.pk: each.name for each in (evaluation, baseline) if each}
    return request.render("evaluation/comparison.html", choices=choices, **context)


def _choose_baseline(evaluation: Evaluation) -> Evaluation | None:
    """Return the newest other evaluation of the same task and options, and of the same set if there is one."""
    others = list_evaluations(evaluation.project).filter(task=evaluation.task, options=evaluation.options)
    others = others.exclude(pk=evaluation.pk)
    return others.filter(reference=evaluation.reference).first() or others.first()


def _compare(request: ProjectRequest, evaluation: Evaluation, baseline: Evaluation, query: str) -> dict[str, Any]:
    comparison, task = analysis.compare(evaluation, baseline, query), evaluation.task
    links, class_metric = GridLinks.of(evaluation, query).where(baseline=baseline.pk), wording.CLASS_METRICS[task][0]
    metrics: list[dict[str, Any]] = [
        row | {"term": wording.describe_metric(task, row["name"]), "urls": _link_row(links, row["name"])}
        for row in charts.draw_intervals(comparison["metrics"])
    ]
    classes: list[dict[str, Any]] = [
        row | {"urls": _link_row(links.where(label=row["name"]), class_metric)}
        for row in charts.draw_intervals(comparison["per_class"])
    ]
    classes.sort(key=lambda row: (row["verdict"] not in ("better", "worse"), -abs(row["difference"] or 0)))
    changes = {}
    for subject in ("fixed", "broke"):
        _, tiles = page_of_tiles(request, ViewState(comparison[subject], unit="object"), limit=_EXAMPLES_SHOWN)
        for tile in tiles:
            where = {"q": comparison[subject], "asset": tile.facts["id"], "object": tile.object_id}
            tile.link = request.url("explore", mode="objects", **where)
        changes[subject] = {"count": comparison["counts"][subject], "url": links[subject], "tiles": tiles}
    headline = next(row for row in metrics if row["name"] == evaluation.headline)
    return {
        "comparison": comparison,
        "headline": headline,
        "sides": [
            (role, each, headline[key], headline["urls"][key])
            for role, each, key in (("Baseline", baseline, "baseline"), ("Candidate", evaluation, "value"))
        ],
        "links": links,
        "asset_links": links.where(as_assets=1),
        "metrics": metrics,
        "classes": classes,
        "class_metric": class_metric,
        "changes": changes,
    }


def _link_row(links: GridLinks, metric: str) -> dict[str, str]:
    return {
        "baseline": links.where(of_baseline=1).for_figure(metric),
        "value": links.for_figure(metric),
        "difference": links.where(figure=metric)["difference"],
    }
