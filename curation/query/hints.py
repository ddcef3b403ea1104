"""Finds the queries that were probably meant by one that has a mistake, is only plain words, or matches nothing.

This takes several further queries, so it must never be asked about a query that has matches.
"""

import difflib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

from curation.accounts.models import Project
from curation.assets.fields import OWN_KEY
from curation.query.engine import ResultSet
from curation.query.language import tree
from curation.query.language.corrections import get_plain_words, list_corrections
from curation.query.language.fields import Catalogue
from curation.query.language.filters import SHOW_PREDICTIONS, Filter
from curation.query.language.parser import LOOSE_TOKEN, did_you_mean, literal, parse_query
from curation.query.language.resolver import resolve_query
from curation.query.language.type_warnings import collect_warnings
from curation.query.language.values import Kind
from curation.query.services import count_assets, run_query
from curation.query.versions import get_catalogue
from scenebox.errors import QueryError, SceneBoxError
from scenebox.outcomes import in_evaluation

MAX_HINTED_CHARACTERS = 1_000
_MAX_HINTS = 3
_MAX_CORRECTIONS_TRIED = 20
_MAX_VALUES_LOOKED_UP = 10
_VALUES_READ = 1_000
_MAX_ALTERNATIVES = 5
_MIN_LIKENESS = 0.8
_MAX_HEADER_CHARACTERS = 1_000


@dataclass(frozen=True)
class Hint:
    """A query to offer, and the number of assets that it matches."""

    query: str
    count: int
    searches: str = ""
    """For plain words, this says where the query looks for them."""


def find_hints(project: Project, query: str, version: str = "") -> list[Hint]:
    """Return the hints for a query that failed or matched nothing, best first. A failure here gives none."""
    if len(query) > MAX_HINTED_CHARACTERS:
        return []
    try:
        with collect_warnings():  # Those of the guesses are not the caller's.
            return _HintFinder(project, version).find(query)
    except SceneBoxError:
        return []


def add_hints(error: QueryError, project: Project, query: str, version: str = "") -> QueryError:
    """Return the error with the queries that were meant, if it is about this query and not, say, about a sort order."""
    if len(query) > MAX_HINTED_CHARACTERS or not _is_caused_by(error, project, query, version):
        return error
    hints = find_hints(project, query, version)
    queries = [hint.query for hint in [hint for hint in hints if hint.count] or hints[:1]]
    if not queries:
        return error
    message = str(error).removesuffix(did_you_mean(error.suggestions))
    names = [name for name in error.suggestions if not name.startswith("object(")]
    details = error.details | {"queries": queries, "suggestions": error.suggestions or queries}
    return QueryError(f"{message}{did_you_mean(names)} Try: {' or: '.join(queries)}", details)


def warn_about_no_matches(project: Project, query: str, version: str = "") -> list[str]:
    """Return a warning with the query that was meant, if there is one and it fits into a header."""
    warnings = [f"Nothing matches. Try: {hint.query}" for hint in find_hints(project, query, version)[:1]]
    return [warning for warning in warnings if len(json.dumps(warning)) <= _MAX_HEADER_CHARACTERS]


def _is_caused_by(error: QueryError, project: Project, query: str, version: str) -> bool:
    try:
        resolve_query(get_catalogue(project, version), query)
    except SceneBoxError as own_error:
        return str(own_error) == str(error)
    return False


@dataclass(frozen=True)
class _Lookup:
    """Says whose values are read: those of a field, among the matches of `scope`."""

    path: tree.Path
    in_object: bool = False
    scope: str = ""


class _HintFinder:
    def __init__(self, project: Project, version: str) -> None:
        self._project = project
        self._version = version
        self._catalogue = get_catalogue(project, version)

    def find(self, query: str) -> list[Hint]:
        if words := get_plain_words(query):
            hints = [self._search_file_names(words), self._search_labels(words)]
            return sorted(hints, key=lambda hint: not hint.count)
        hints = []
        for text in self._correct_mistakes(query):
            count = 0 if text == query else self._count(text)
            if not count and (respelt := self._respell_values(text)) != text:
                text, count = respelt, self._count(respelt)
            if text != query:
                hints.append(Hint(text, count))
        return [hint for hint in dict.fromkeys(hints) if hint.count] or hints[:1]

    def _count(self, query: str) -> int:
        return count_assets(self._project, query, version=self._version)

    def _correct_mistakes(self, query: str) -> list[str]:
        """Return the query if it is valid, and else the guesses that are, and that compare only like with like."""
        valid: list[str] = []
        pending, seen = [query], {query}
        for _ in range(_MAX_CORRECTIONS_TRIED):
            if not pending or len(valid) == _MAX_HINTS:
                break
            text = pending.pop()
            try:
                with collect_warnings() as warnings:
                    resolve_query(self._catalogue, text)
                for node in tree.walk_affirmed(parse_query(text)):
                    if isinstance(node, tree.Exists):  # A query may ask for an unknown field here, but finds nothing.
                        self._catalogue.require_field(node.path, in_object=False)
            except QueryError as error:
                guesses = [guess for guess in list_corrections(self._catalogue, text, error) if guess not in seen]
                seen.update(guesses)
                pending += reversed(guesses)
            else:
                if text == query or not warnings:
                    valid.append(text)
        return valid

    def _respell_values(self, query: str) -> str:
        """Replace each text that its field lacks with one that differs only in case, or else with one like it."""
        strings = [token for token in LOOSE_TOKEN.finditer(query) if token[0][0] in "\"'"]
        doubts = []
        for comparison, lookup in _list_comparisons(parse_query(query)):
            own_strings = (token for token in strings if token.start() > comparison.path.position)
            values = (value for value in comparison.values if isinstance(value, str))
            for value, token in zip(values, own_strings, strict=False):
                if comparison.operator in ("=", "in", "contains") and value.lower() != value.upper():
                    doubts.append((token, value, comparison.operator, lookup))
        for token, value, operator, lookup in reversed(doubts[:_MAX_VALUES_LOOKED_UP]):
            if operator == "contains":
                spellings = _list_spellings(value, self._read_values(lookup, value))
            else:
                spellings = self._find_like_values(lookup, value)
            if spellings and value not in spellings:
                query = query[: token.start()] + literal(spellings[0]) + query[token.end() :]
        return query

    def _find_like_values(self, lookup: _Lookup, text: str) -> list[str]:
        """Return the field's values that equal the text but for case or, without any, the one that is most like it."""
        if equal := _keep_equal(text, self._read_values(lookup, text)):
            return equal
        # The engines ignore the case of ASCII letters only, so the others are compared here.
        common = self._read_values(lookup)
        if equal := _keep_equal(text, common):
            return equal
        if any(character.isdigit() for character in text):  # Another number is another thing, and no misspelling.
            return []
        by_folded = {value.casefold(): value for value in reversed(common) if len(value) <= 2 * len(text)}
        return [by_folded[like] for like in difflib.get_close_matches(text.casefold(), by_folded, 1, _MIN_LIKENESS)]

    def _search_file_names(self, words: str) -> Hint:
        key = "uri" if words.startswith("/") or "://" in words else "path" if "/" in words else "name"
        path = tree.Path((OWN_KEY, key), 0)
        field = self._catalogue.field(path, in_object=False)
        if "*" in words:
            query = f"{field.path} matches {literal(words)}"
        elif equal := _keep_equal(words, values := self._read_values(_Lookup(path), words)):
            query = Filter(tuple(equal[:_MAX_ALTERNATIVES])).text(field)
        else:
            spellings = _list_spellings(words, values)[:_MAX_ALTERNATIVES] or [words]
            query = " or ".join(f"{field.path} contains {literal(spelling)}" for spelling in spellings)
        return Hint(query, self._count(query), "File names")

    def _search_labels(self, words: str) -> Hint:
        lookup = _Lookup(tree.Path(("label",), 0), in_object=True)
        field = self._catalogue.field(lookup.path, in_object=True)
        known = self._read_values(lookup)
        folded = words.casefold()
        labels = _keep_equal(words, known) or [label for label in known if folded in label.casefold()]
        # In "dog and person" or "dog, person", each word asks for an object of its own.
        by_word = [_keep_equal(word, known) for word in folded.replace(",", " ").split() if word != "and"]
        if not labels and len(by_word) > 1 and all(by_word):
            groups = by_word
        else:
            groups = [labels or self._find_like_values(lookup, words) or [words]]
        query = " and ".join(f"object({Filter(tuple(group)).text(field)})" for group in groups)
        return Hint(query, self._count(query), "Labels")

    def _read_values(self, lookup: _Lookup, containing: str = "") -> list[str]:
        """Return the field's commonest texts."""

        def read(matches: ResultSet, catalogue: Catalogue) -> list[str]:
            field = catalogue.field(replace(lookup.path, of_outcomes=bool(catalogue.outcomes)), lookup.in_object)
            top = matches.get_top_values(field, (Kind.TEXT,), _VALUES_READ, containing)
            return [str(value) for value, _ in top.counts]

        return run_query(self._project, lookup.scope, "asset", read, version=self._version)


def _list_comparisons(node: tree.Node, object_scope: str | None = None) -> Iterator[tuple[tree.Comparison, _Lookup]]:
    """Yield the comparisons in the order of the text. `object_scope` is a query for the objects that they are about."""
    if isinstance(node, tree.Comparison):
        yield node, _Lookup(node.path, object_scope is not None, object_scope or "")
    elif isinstance(node, tree.ObjectCount | tree.SameObject):
        names = [clause.name for clause in tree.get_clauses(node.condition) if isinstance(clause, tree.InEvaluation)]
        object_scope = in_evaluation(names[0]) if names else SHOW_PREDICTIONS
    for child in tree.get_children(node):
        yield from _list_comparisons(child, object_scope)


def _keep_equal(text: str, values: list[str]) -> list[str]:
    return [value for value in values if value.casefold() == text.casefold()]


def _list_spellings(text: str, values: list[str]) -> list[str]:
    """Return the ways in which the values spell the text, in any case, with that of the first value first."""
    parts = (value[start : start + len(text)] for value in values if (start := value.lower().find(text.lower())) >= 0)
    return list(dict.fromkeys(parts))
