"""Parses the text of a query into a tree. Any text at all gives either a tree or a `QueryError`."""

import functools
import json
import math
import pathlib
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from curation.assets.fields import OWN_KEY
from curation.formats.values import MAX_INTEGER_DIGITS, storable_text
from curation.query.language import tree
from curation.query.language.positions import LATITUDE_RANGE, LONGITUDE_RANGE
from curation.query.language.tree import Node, Path, Value
from scenebox.errors import QueryError

MAX_QUERY_CHARACTERS = 100_000
MAX_DEPTH = 64
NO_NULL = "There is no null to compare with; use not exists(field)"
DISTANCE_EXAMPLE = "distance(48.86, 2.29) < 2 km"
DISTANCE_EXAMPLE_WITH_FIELDS = "distance(gps.lat, gps.lon, 48.86, 2.29) < 2 km"
LOOSE_TOKEN = re.compile(
    r"""(?P<word>"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|(?:`[^`]*+`?|[\w.+-])++)|[=!<>]+|\S""", re.DOTALL
)
"""This splits any text. Unlike the grammar's, its tokens may be unfinished."""

_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "\\": "\\", '"': '"', "'": "'", "/": "/"}
_EXPECTATIONS = {
    "STRING": "a value (text and dates go in quotes)",
    "NAME": "a field name",
    "NUMBER": "a number",
    "OPERATOR": "an operator such as =, <, in or contains",
    "LPAR": "'('",
    "_IN": "'in'",
}
_OPEN_DISTANCE = re.compile(r"\bdistance\s*\([^()\"']*\Z", re.IGNORECASE)
_UNQUOTED_VALUE = re.compile(r"[=<>]\s*([^\W\d][\w.]*\s*)\Z")
_CONTEXT_CHARACTERS = 200
_MAX_CACHED_CHARACTERS = 1_000
_MAX_ID_DIGITS = 18
Result = TypeVar("Result")


def did_you_mean(suggestions: list[str] | None) -> str:
    return f" Did you mean {' or '.join(suggestions)}?" if suggestions else ""


def query_error(message: str, position: int, suggestions: list[str] | None = None) -> QueryError:
    details = {"position": position, "suggestions": suggestions or []}
    return QueryError(f"{message} (at position {position}).{did_you_mean(suggestions)}", details)


def _cache_short_texts(function: Callable[[str], Result]) -> Callable[[str], Result]:
    """Cache a function's results for short texts, because the sidebar parses the same clauses dozens of times."""
    cached = functools.lru_cache(maxsize=1_024)(function)

    @functools.wraps(function)
    def wrapper(text: str) -> Result:
        return cached(text) if len(text) <= _MAX_CACHED_CHARACTERS else function(text)

    return wrapper


@_cache_short_texts
def parse_query(text: str) -> Node:
    node = _parse(text, "query")
    check_depth(node)
    return node


@_cache_short_texts
def parse_field(text: str) -> Path:
    """Parse a field name that stands alone, as in `sort` or `facets`. There, an unusual name needs no backticks."""
    try:
        return _parse(text, "field")
    except QueryError:
        if "`" in text or not text.strip() or len(text) > MAX_QUERY_CHARACTERS or storable_text(text) != text:
            raise
        return Path(tuple(text.split(".")), 0)


@_cache_short_texts
def get_top_level_tokens(text: str) -> tuple[Token, ...]:
    """Return the tokens of a query that are outside all parentheses."""
    parse_query(text)  # This explains a syntax error better than the loop below would.
    tokens = []
    depth = 0
    for token in _get_parser().parse_interactive(text, "query").iter_parse():
        if token.type == "LPAR":
            depth += 1
        elif token.type == "RPAR":
            depth -= 1
        if depth == 0:
            tokens.append(token)
    return tuple(tokens)


def _parse(text: str, start: str) -> Any:
    if len(text) > MAX_QUERY_CHARACTERS:
        raise query_error(f"The query is longer than {MAX_QUERY_CHARACTERS:,} characters", MAX_QUERY_CHARACTERS)
    try:
        return _get_parser().parse(text, start)
    except UnexpectedInput as error:
        raise _explain_syntax_error(text, error) from None


@functools.cache
def _get_parser() -> Lark:
    grammar = pathlib.Path(__file__).with_name("grammar.lark").read_text()
    return Lark(grammar, parser="lalr", start=["query", "field"], transformer=_TreeBuilder())


def _explain_syntax_error(text: str, error: UnexpectedInput) -> QueryError:
    at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
    position = len(text) if at_end else error.pos_in_stream or 0
    rest = text[position:]
    expected = error.expected if isinstance(error, UnexpectedToken) else getattr(error, "allowed", ())
    if rest[:1] in ("“", "”", "‘", "’"):
        return query_error('Curly quotes are not quotes here; type straight ones, as in "rain"', position)
    if rest[:1] in ('"', "'", "`") and not isinstance(error, UnexpectedToken):
        return query_error("This quote is never closed", position)
    if re.match(r"(null|none)\b", rest, re.IGNORECASE):
        return query_error(NO_NULL, position)
    if re.match(r"-\d\d-\d\d", rest):
        return query_error('A date goes in quotes, as in "2024-06-01"', position)
    context_start = max(0, position - _CONTEXT_CHARACTERS)
    if _OPEN_DISTANCE.search(text, context_start, position):
        message = f"Give a latitude and a longitude, as in {DISTANCE_EXAMPLE} or {DISTANCE_EXAMPLE_WITH_FIELDS}"
        return query_error(message, position)
    wanted = next((words for name, words in _EXPECTATIONS.items() if name in expected), None)
    word = _UNQUOTED_VALUE.search(text, context_start, position)
    if word and not at_end and rest[:1] != ")" and word[1].strip().lower() not in ("true", "false"):
        # The first word of a text without quotes has been taken for a field.
        position, rest, wanted = word.start(1), text[word.start(1) :], _EXPECTATIONS["STRING"]
    if wanted is None and not at_end and "UNIT" in expected:
        wanted = "m, km or the end of the condition"
    elif wanted is None:
        wanted = "')'" if at_end else "'and', 'or' or the end of the condition"
    found = "the query ends" if at_end else f"found {storable_text(rest[:20])!r}"
    return query_error(f"Expected {wanted}, but {found}", position)


def check_depth(root: Node, levels_above: int = 0) -> None:
    """Raise `QueryError` if the tree would be too deep when it is placed below `levels_above` other levels."""
    level = [root]
    for _ in range(MAX_DEPTH - levels_above):
        level = [child for node in level for child in tree.get_children(node)]
    if level:
        raise query_error(f"The query is nested more than {MAX_DEPTH} levels deep", 0)


def _get_position(token: Token) -> int:
    return token.start_pos or 0


def _clean_text(text: str, token: Token) -> str:
    """Return the text with its escaped surrogate pairs joined, or raise if PostgreSQL could not store it."""
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if storable_text(text) != text:
        raise query_error("Text cannot hold a NUL or an invalid character", _get_position(token))
    return text


def _unescape(escape: re.Match[str]) -> str:
    """Return the character that an escape stands for. An unknown escape stays as it was written."""
    code_point, character = escape.groups()
    return chr(int(code_point, 16)) if code_point else _ESCAPED.get(character, escape[0])


def _normalize_operator(token: Token) -> tree.Operator:
    """Return the tree's operator for a token. For `!=` it is `=`, and the caller negates the node."""
    return cast(tree.Operator, "=" if token in ("==", "!=") else str(token))


@v_args(inline=True)
class _TreeBuilder(Transformer):
    """Builds the tree during parsing. Lark calls the method that is named after each rule of the grammar."""

    def query(self, node: Node | None) -> Node:
        return node or tree.EVERYTHING

    def field(self, path: Path) -> Path:
        return path

    def any_of(self, *operands: Node) -> Node:
        return tree.Or(operands)

    def all_of(self, *operands: Node) -> Node:
        return tree.And(operands)

    def negation(self, operand: Node) -> Node:
        return operand.operand if isinstance(operand, tree.Not) else tree.Not(operand)

    def comparison(self, path: Path, operator: Token, value: Value) -> Node:
        node = tree.Comparison(path, _normalize_operator(operator), (value,))
        return tree.Not(node) if operator == "!=" else node

    def field_comparison(self, left: Path, operator: Token, right: Path) -> Node:
        node = tree.FieldComparison(left, _normalize_operator(operator), right)
        return tree.Not(node) if operator == "!=" else node

    def distance(self, keyword: Token, latitude: Path | None, longitude: Path | None, *rest: Token) -> Node:
        centre_latitude, centre_longitude, operator, limit, unit = rest
        position = _get_position(keyword)
        node = tree.Distance(
            latitude or Path((OWN_KEY, "latitude"), position),
            longitude or Path((OWN_KEY, "longitude"), position),
            (
                self._read_degrees(centre_latitude, "latitude, which comes first,", LATITUDE_RANGE),
                self._read_degrees(centre_longitude, "longitude", LONGITUDE_RANGE),
            ),
            _normalize_operator(operator),
            round(self.number(limit) * (1_000.0 if unit and unit.lower() == "km" else 1.0), 6),
            position,
        )
        return tree.Not(node) if operator == "!=" else node

    def _read_degrees(self, token: Token, name: str, allowed: tuple[int, int]) -> float:
        low, high = allowed
        if not low <= self.number(token) <= high:
            raise query_error(f"The {name} must lie between {low} and {high} degrees", _get_position(token))
        return float(token)

    def one_of(self, path: Path, values: tuple[Value, ...]) -> Node:
        return tree.Comparison(path, "in", values)

    def none_of(self, path: Path, values: tuple[Value, ...]) -> Node:
        return tree.Not(self.one_of(path, values))

    def contains(self, path: Path, value: Value) -> Node:
        return tree.Comparison(path, "contains" if isinstance(value, str) else "=", (value,))

    def matches(self, path: Path, pattern: Token) -> Node:
        return tree.Comparison(path, "matches", (self.text(pattern),))

    def exists(self, path: Path) -> Node:
        return tree.Exists(path)

    def some_object(self, keyword: Token, condition: Node | None) -> Node:
        return tree.ObjectCount(self.query(condition), ">=", 1, _get_position(keyword))

    def object_count(self, keyword: Token, condition: Node | None, operator: Token, count: Token) -> Node:
        node = tree.ObjectCount(
            self.query(condition), _normalize_operator(operator), self.number(count), _get_position(keyword)
        )
        return tree.Not(node) if operator == "!=" else node

    def in_set(self, keyword: Token, reference: Token) -> Node:
        return tree.InSet(self.text(reference), _get_position(keyword))

    def in_selection(self, keyword: Token, number: Token) -> Node:
        if not number.isdigit() or len(number) > _MAX_ID_DIGITS:
            raise query_error("A selection is named by its number, as in in_selection(12)", _get_position(number))
        return tree.InSelection(int(number), _get_position(keyword))

    def labelled(self, keyword: Token, source: Token) -> Node:
        return tree.Labelled(self.text(source), _get_position(keyword))

    def show_predictions(self, keyword: Token) -> Node:
        return tree.ShowPredictions(_get_position(keyword))

    def in_evaluation(self, keyword: Token, name: Token) -> Node:
        return tree.InEvaluation(self.text(name), _get_position(keyword))

    def asset_condition(self, keyword: Token, condition: Node) -> Node:
        return tree.AssetCondition(condition, _get_position(keyword))

    def in_frame(self, keyword: Token, condition: Node | None) -> Node:
        return tree.InFrame(self.query(condition), _get_position(keyword))

    def same_object(self, keyword: Token, condition: Node) -> Node:
        return tree.SameObject(condition, _get_position(keyword))

    def outcome_test(self, keyword: Token, *arguments: Token) -> Node:
        return tree.OutcomeTest(keyword.lower(), tuple(map(self.text, arguments)), _get_position(keyword))

    def values(self, *values: Value) -> tuple[Value, ...]:
        return values

    def path(self, *names: Token) -> Path:
        keys = (name[1:-1].replace("``", "`") if name.type == "QUOTED_NAME" else str(name) for name in names)
        return Path(tuple(_clean_text(key, names[0]) for key in keys), _get_position(names[0]))

    def text(self, token: Token) -> str:
        return _clean_text(_ESCAPE.sub(_unescape, token[1:-1]), token)

    def number(self, token: Token) -> int | float:
        if len(token) > MAX_INTEGER_DIGITS or not math.isfinite(float(token)):
            raise query_error("This number is too large", _get_position(token))
        return int(token) if token.lstrip("+-").isdigit() else float(token)

    def boolean(self, token: Token) -> bool:
        return token.lower() == "true"


def literal(value: Value) -> str:
    """Return a value as it is spelt in a query."""
    return json.dumps(value, ensure_ascii=False)
