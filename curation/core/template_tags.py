"""The tags and filters that every template has."""

from django import template
from django.templatetags.static import static
from django.utils.html import format_html, format_html_join

from curation.core.formatting import format_compact, format_count, format_duration
from curation.core.readable import readable, readable_field, readable_title
from curation.core.sections import SECTIONS

register = template.Library()
register.filter("compact", format_compact)
register.filter("counted", format_count)
register.filter("duration", format_duration)
register.filter(readable)
register.filter(readable_field)
register.filter(readable_title)


@register.simple_tag
def icon(name: str) -> str:
    """Return the markup of one symbol of icons.svg."""
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("scenebox/icons.svg"), name
    )


@register.simple_tag(takes_context=True)
def sections(context: template.Context, page: str) -> str:
    """Render the sections that other apps have registered for this kind of page."""
    assert context.template
    templates = map(context.template.engine.get_template, SECTIONS[page])
    return format_html_join("", "{}", ([each.render(context)] for each in templates))
