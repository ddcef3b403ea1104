"""Keeps saved queries on the sets that they meant, whatever becomes of those sets' names.

A query names a set by text. So just before a name stops meaning a set, or starts to mean a new one, everything saved
that uses the name is rewritten. This needs no record of what was meant, and so it covers queries of any age.
The same goes for the names of evaluations.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from curation.accounts.models import Project
from curation.query.language.parser import literal, parse_query
from curation.query.language.tree import InSet
from curation.sets.lookup import is_version_reference, to_slug
from scenebox.errors import QueryError

_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_FUNCTIONS = "in_set|in_evaluation|differs_from"
# Other strings and quoted names are matched too, so that nothing inside them is taken for a reference.
_REFERENCE = re.compile(
    rf"(?P<call>\b(?P<function>{_FUNCTIONS})\s*\(\s*)(?P<string>{_STRING})|{_STRING}|`[^`]*`", re.I | re.S
)


@dataclass(frozen=True)
class Redirect:
    """Says that what has been saved with the id or alias `old` has to say `new` from now on."""

    old: str
    new: str

    def rewrite_reference(self, reference: str) -> str:
        """Return the reference to a set or version as it has to be from now on."""
        name, at, number = reference.rpartition("@") if is_version_reference(reference) else (reference, "", "")
        return self.new + at + number if to_slug(name) == self.old else reference

    def rewrite_query(self, query: str) -> str:
        """Return the query with each name rewritten. The rest of its text stays as it was typed."""
        return _REFERENCE.sub(self._rewrite_match, query)

    def _rewrite_argument(self, function: str, name: str) -> str:
        return self.rewrite_reference(name) if function == "in_set" else name

    def _rewrite_match(self, match: re.Match[str]) -> str:
        try:
            node = parse_query(f"in_set({match['string']})") if match["call"] else None
        except QueryError:
            return match[0]
        if not isinstance(node, InSet):
            return match[0]
        rewritten = self._rewrite_argument(match["function"].lower(), node.reference)
        return match[0] if rewritten == node.reference else match["call"] + literal(rewritten)


class EvaluationRedirect(Redirect):
    """Says the same of an evaluation's name, and leaves sets alone."""

    def rewrite_reference(self, reference: str) -> str:
        return reference

    def _rewrite_argument(self, function: str, name: str) -> str:
        return self.new if function != "in_set" and name == self.old else name


Rewriter = Callable[[Project, Redirect], None]
_rewriters: list[Rewriter] = []


def rewrites_references(rewriter: Rewriter) -> Rewriter:
    """Decorate a function that applies a `Redirect` to what its app has saved. It runs inside a transaction."""
    _rewriters.append(rewriter)
    return rewriter


def redirect_references(project: Project, old: str, new: str) -> None:
    """Rewrite everything saved that names the id or alias `old`. Call it in the transaction that changes the name."""
    if old and old != new:
        apply_redirect(project, Redirect(old, new))


def apply_redirect(project: Project, redirect: Redirect) -> None:
    for rewriter in _rewriters:
        rewriter(project, redirect)


def disown_references(project: Project, slug: str) -> None:
    """Keep a set that is about to take a free name from inheriting the queries that meant an earlier set by it."""
    redirect_references(project, slug, f"_deleted-0-{slug}")


@rewrites_references
def _rewrite_live_sets(project: Project, redirect: Redirect) -> None:
    for pk, query in project.sets.filter(live=True, query__iregex=_FUNCTIONS).values_list("pk", "query"):
        if (rewritten := redirect.rewrite_query(query)) != query:
            project.sets.filter(pk=pk, query=query).update(query=rewritten)


@rewrites_references
def _rewrite_origins(project: Project, redirect: Redirect) -> None:
    for pk, query in project.sets.filter(origin_query__iregex=_FUNCTIONS).values_list("pk", "origin_query"):
        if (rewritten := redirect.rewrite_query(query)) != query:
            project.sets.filter(pk=pk).update(origin_query=rewritten)


@rewrites_references
def _rewrite_saved_views(project: Project, redirect: Redirect) -> None:
    for saved in project.saved_views.values("pk", "query", "version"):
        names = {
            "query": redirect.rewrite_query(saved["query"]),
            "version": redirect.rewrite_reference(saved["version"]),
        }
        if not names.items() <= saved.items():
            project.saved_views.filter(**saved).update(**names)
