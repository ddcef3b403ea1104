"""What a set's origins and uses have in common."""

from contextlib import suppress
from dataclasses import dataclass

from django.urls import reverse

from curation.accounts.models import Project
from curation.query.language import tree
from curation.query.language.parser import parse_query
from curation.sets.lookup import is_version_reference, to_slug
from curation.sets.models import AssetSet
from scenebox.errors import QueryError

MAX_OF_A_KIND = 200
"""Of each kind of relation, the newest so many are looked at."""


@dataclass(frozen=True)
class Relation:
    """One thing that a set came from, or that uses it."""

    kind: str
    """This is a lower-case noun, such as "split" or "dashboard"."""
    name: str = ""
    url: str = ""
    detail: str = ""
    query: str = ""


def build_url(project: Project, route: str, *arguments: object, **query: str) -> str:
    return reverse(route, args=[project.name, *arguments], query=query)


def list_nodes(query: str) -> list[tree.Node]:
    """Return all parts of a saved query, or none if it can no longer be parsed."""
    with suppress(QueryError):
        return list(tree.walk(parse_query(query)))
    return []


def list_references(query: str) -> list[str]:
    """Return the sets and versions that a query names, in the order of its text."""
    nodes = [node for node in list_nodes(query) if isinstance(node, tree.InSet)]
    return list(dict.fromkeys(node.reference for node in sorted(nodes, key=lambda node: node.position)))


def split_reference(reference: str) -> tuple[str, str]:
    """Return the id or alias in a reference, and its version as "v2" if it has one."""
    name, _, number = reference.rpartition("@") if is_version_reference(reference) else (reference, "", "")
    return to_slug(name), number.lower()


def get_source_query(asset_set: AssetSet) -> str:
    """Return the query that a set follows or was chosen from. Older sets have no `origin_query`."""
    return asset_set.query if asset_set.live or not asset_set.origin else asset_set.origin_query
