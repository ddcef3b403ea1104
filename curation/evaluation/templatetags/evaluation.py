"""The tags of the evaluations' templates."""

from typing import Any

from django import template
from django.db.models import QuerySet
from django.urls import reverse

from curation.evaluation import wording
from curation.evaluation.links import GridLinks
from curation.evaluation.models import Evaluation
from curation.evaluation.services import list_evaluations
from curation.runs.models import Run

register = template.Library()
_EVALUATIONS_LISTED = 50


@register.simple_tag(takes_context=True)
def address(context: template.Context, route: str, /, *arguments: Any, **query: Any) -> str:
    """Return the address of one of the project's routes with just these parameters. Empty ones are left out."""
    parameters = {name: value for name, value in query.items() if value}
    return reverse(route, args=[context["project"].name, *arguments], query=parameters)


@register.inclusion_tag("evaluation/_headline.html")
def headline_figures(evaluation: Evaluation) -> dict[str, Any]:
    """Show an evaluation's main metric and its number of assets, as lists do."""
    links, name = GridLinks.of(evaluation, ""), evaluation.headline
    metric = {"title": wording.get_title(name), "figure": evaluation.metrics[name], "url": links.for_figure(name)}
    return metric | {"asset_count": evaluation.asset_count, "links": links}


@register.filter
def evaluations_of_run(run: Run) -> QuerySet[Evaluation]:
    """Return a run's evaluations for its page, which belongs to a lower app."""
    # An evaluation names its run by text, and a deleted run's name can be used again.
    return list_evaluations(run.project).filter(run=run.name, created_at__gte=run.created_at)[:_EVALUATIONS_LISTED]
