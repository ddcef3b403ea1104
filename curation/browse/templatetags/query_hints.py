"""The tag that offers the queries which were probably meant, on any page with a query box."""

from typing import Any

from django import template

from curation.browse.hints import get_meaning_address
from curation.query.hints import find_hints
from curation.query.language.corrections import get_plain_words

register = template.Library()
register.filter("plain_words", get_plain_words)


@register.inclusion_tag("browse/_query_hints.html", takes_context=True)
def query_hints(context: template.Context, query: str, version: str = "", in_grid: bool = False) -> dict[str, Any]:
    """Use this only where the query failed or matched nothing.

    Other pages than the grid narrow the query further, so they show no counts.
    """
    project, words = context["project"], get_plain_words(query)
    return {
        "hints": find_hints(project, query, version),
        "words": words,
        "in_grid": in_grid,
        "meaning": get_meaning_address(project, words, version) if in_grid else "",
    }
