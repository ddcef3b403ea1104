"""Guesses how the text of a query that has a mistake was meant. The caller finds out whether a guess is a query."""

import re
from collections.abc import Iterator

from curation.query.language.fields import Catalogue
from curation.query.language.parser import LOOSE_TOKEN, literal, parse_field, parse_query
from scenebox.errors import QueryError

_Tokens = list[re.Match[str]]
_STRAIGHT_QUOTES = str.maketrans("“”„‘’", '"""\'\'')
_OBJECT_PREFIX = re.compile(r"\A(?:objects?|annotations?)\.", re.IGNORECASE)
_JOINERS = ("and", "or")
_BEFORE_VALUE = ("=", "==", "!=", "<", "<=", ">", ">=", "contains", "matches", ",", "(", "[")
_SIGNS_OF_A_QUERY = re.compile(
    r"""[=<>`] | \b(?:contains|matches)\s*["'“] | \bin\s*[(\[] | \A\s*[\w.]+\s+(?:contains|matches)\b
    | \b(?:exists|objects?|asset|frame|distance|labell?ed|in_\w+
        |same_object|counts_for|differs_from|show_predictions)\(""",
    re.IGNORECASE | re.VERBOSE,
)


def get_plain_words(text: str) -> str:
    """Return the text without any quotes around it if it does not even try to be a query, and else an empty text."""
    if _SIGNS_OF_A_QUERY.search(text):
        return ""
    try:
        parse_query(text)
    except QueryError:
        return text.strip().translate(_STRAIGHT_QUOTES).strip("\"'").strip() if text.isprintable() else ""
    return ""


def list_corrections(catalogue: Catalogue, text: str, error: QueryError) -> Iterator[str]:
    """Yield texts in which the one mistake that the error marks may be mended."""
    tokens = list(LOOSE_TOKEN.finditer(text))
    at = next((at for at, token in enumerate(tokens) if token.end() > (error.position or 0)), None)
    if error.position is None or at is None:
        return
    token = tokens[at]
    if token[0] in "“”„‘’":
        yield text.translate(_STRAIGHT_QUOTES)
        return
    yield from _quote_value(text, tokens, at)
    yield from _move_into_object(catalogue, text, tokens, at)
    names = [name for name in error.suggestions if not name.startswith("object(")]
    if names and _get_word(tokens, at + 1) != "(":
        yield text[: token.start()] + names[0] + text[token.end() :]


def _quote_value(text: str, tokens: _Tokens, at: int) -> Iterator[str]:
    """Turn `city = New York` into `city = "New York"`."""
    first = at
    while first and _get_word(tokens, first - 1) not in (*_BEFORE_VALUE, *_JOINERS):
        first -= 1
    start, end = tokens[first].start(), tokens[_find_last_token(tokens, first)].end()
    value = text[start:end]
    is_bare = not re.search(r"""["'`=<>]""", value) and value.lower() not in ("null", "none")
    if is_bare and _get_word(tokens, first - 1) in _BEFORE_VALUE:
        yield text[:start] + literal(value) + text[end:]


def _move_into_object(catalogue: Catalogue, text: str, tokens: _Tokens, at: int) -> Iterator[str]:
    """Turn `object.label = "car" and height < 9` into `object(label = "car" and height < 9)`."""
    if not _is_object_field(catalogue, _get_word(tokens, at, lower=False)):
        return
    if _OBJECT_PREFIX.match(tokens[at][0]) and find_open_object([each[0].lower() for each in tokens[:at]]) is not None:
        yield text[: tokens[at].start()] + _OBJECT_PREFIX.sub("", text[tokens[at].start() :])
        return
    first = at - 2 if _get_word(tokens, at - 2) == "exists" else at
    last = _find_last_token(tokens, first)
    # Further conditions are about the same object, unless they ask a field for a second value.
    asked = {(_get_word(tokens, at), _get_word(tokens, at + 1))}
    while _get_word(tokens, first - 1) != "not" and _get_word(tokens, last + 1) == "and":
        condition = _get_word(tokens, last + 2), _get_word(tokens, last + 3)
        if condition in asked or not _is_object_field(catalogue, _get_word(tokens, last + 2, lower=False)):
            break
        asked.add(condition)
        last = _find_last_token(tokens, last + 2)
    start, end = tokens[first].start(), tokens[last].end()
    inner = LOOSE_TOKEN.sub(lambda token: _OBJECT_PREFIX.sub("", token[0]), text[start:end])
    yield f"{text[:start]}object({inner}){text[end:]}"


def find_open_object(tokens: list[str]) -> int | None:
    """Return the index of the parenthesis if the tokens end inside an `object(` or `objects(` that is still open."""
    opened = []
    for index, token in enumerate(tokens):
        if token == "(":
            opened.append(index)
        elif token == ")" and opened:
            opened.pop()
    return next((index for index in opened if index and tokens[index - 1] in ("object", "objects")), None)


def _is_object_field(catalogue: Catalogue, name: str) -> bool:
    """Return whether the name is no field of assets, and says that it is one of annotations or is known as one."""
    try:
        path = parse_field(name)
    except QueryError:
        return False
    if catalogue.field(path, in_object=False).is_known:
        return False
    return bool(_OBJECT_PREFIX.match(name)) or catalogue.field(path, in_object=True).is_known


def _find_last_token(tokens: _Tokens, first: int) -> int:
    """Return the index at which the condition or the value that starts at `first` ends."""
    depth = 0
    for at in range(first + 1, len(tokens)):
        word = _get_word(tokens, at)
        if depth == 0 and word in (*_JOINERS, ",", ")", "]"):
            return at - 1
        depth += (word in ("(", "[")) - (word in (")", "]"))
    return len(tokens) - 1


def _get_word(tokens: _Tokens, at: int, lower: bool = True) -> str:
    """Return a token's text, which is empty beyond either end."""
    word = tokens[at][0] if 0 <= at < len(tokens) else ""
    return word.lower() if lower else word
