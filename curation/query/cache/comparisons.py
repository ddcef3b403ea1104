"""Turns a comparison into a test of codes, by looking at a column's distinct values alone."""

import re
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.query.cache.dictionary import KEY_TYPES, Dictionary, as_mask
from curation.query.globs import glob_to_regex
from curation.query.limits import too_complex
from curation.query.tree import Comparison
from curation.query.values import INSTANT_DIGITS, NUMBERS, Key, Kind, key_of

Test = Callable[[np.ndarray], np.ndarray]
_ON_TEXT = {"<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}
_FEW_VALUES = 8


def code_test(dictionary: Dictionary, node: Comparison) -> Test:
    if node.operator == "in":
        return _one_of(dictionary, list(map(key_of, node.values)))
    [value] = node.values
    if node.operator == "contains":
        return dictionary.texts_where(lambda texts: pc.match_substring(texts, value)).take
    if node.operator == "matches":
        return _matching(dictionary, str(value))
    kind, _ = key = key_of(value)
    if kind == Kind.TEXT and node.operator in _ON_TEXT and Kind.DATE in dictionary.keys:
        return dictionary.texts_where(lambda texts: _ON_TEXT[node.operator](texts, value)).take
    equal, alike = equal_values(dictionary, key), dictionary.span(*(NUMBERS if kind in NUMBERS else [kind]))
    start = {">": equal.stop, ">=": equal.start, "=": equal.start}.get(node.operator, alike.start)
    stop = {"<": equal.start, "<=": equal.stop, "=": equal.stop}.get(node.operator, alike.stop)
    return within(slice(start, stop))


def within(span: slice) -> Test:
    """Codes are unsigned, so those below the span wrap round to beyond it."""
    if span.stop - span.start == 1:
        return lambda codes: codes == span.start
    return lambda codes: codes - codes.dtype.type(span.start) < span.stop - span.start


def equal_values(dictionary: Dictionary, key: Key) -> slice:
    """Unlike `equal_to`, it takes in the other spellings of an instant."""
    kind, inner = key
    if kind != Kind.DATE:
        return dictionary.equal_to(key)
    instant = inner[:INSTANT_DIGITS]
    return slice(dictionary.codes_below((kind, instant)), dictionary.codes_below((kind, instant + "~")))


def _one_of(dictionary: Dictionary, keys: list[Key]) -> Test:
    if 0 < len(keys) <= _FEW_VALUES:
        tests = [within(equal_values(dictionary, key)) for key in keys]
        return lambda codes: np.logical_or.reduce([test(codes) for test in tests])
    wanted = defaultdict(list)
    for kind, inner in keys:
        wanted[kind].append(inner[:INSTANT_DIGITS] if kind == Kind.DATE else inner)
    passes = np.zeros(len(dictionary), bool)
    for kind in wanted.keys() & dictionary.keys.keys():
        own = dictionary.keys[kind]
        own = pc.utf8_slice_codeunits(own, 0, INSTANT_DIGITS) if kind == Kind.DATE else own
        passes[dictionary.span(kind)] = as_mask(pc.is_in(own, pa.array(wanted[kind], KEY_TYPES[kind])))
    return passes.take


def _matching(dictionary: Dictionary, glob: str) -> Test:
    prefix = re.split(r"[*?[]", glob, maxsplit=1)[0]
    if glob == prefix + "*":
        return dictionary.texts_where(lambda texts: pc.starts_with(texts, prefix), prefix).take
    pattern = f"(?s){glob_to_regex(glob)}"
    try:
        return dictionary.texts_where(lambda texts: pc.match_substring_regex(texts, pattern), prefix).take
    except pa.ArrowInvalid:
        raise too_complex() from None
