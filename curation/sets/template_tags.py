"""The template filter that turns a set into the query for its members."""

from django import template

from curation.sets.lookup import members_query

register = template.Library()
register.filter("members_query", members_query)
