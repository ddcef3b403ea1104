"""Tags and filters that every template has."""

from django import template
from django.templatetags.static import static
from django.utils.html import format_html

from curation.browse.wording import compact, counted, duration
from curation.sets.lookup import query_for

register = template.Library()
register.filter(compact)
register.filter(counted)
register.filter(duration)
register.filter("members_query", query_for)


@register.simple_tag
def icon(name: str) -> str:
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("scenebox/icons.svg"), name
    )
