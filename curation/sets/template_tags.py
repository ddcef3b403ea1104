"""The template filter that turns a set into the query for its members."""

from django import template

from curation.sets.lookup import query_for

register = template.Library()
register.filter("members_query", query_for)
