"""Rewords what only programs should see: quoted field names, the names of hidden sets, and lists of ids.

These work on text alone, so they also mend the titles and messages that were stored earlier.
"""

import re

from curation.core.formatting import format_count

_QUOTED_KEY = r"`(?P<key>(?:[^`]|``)+)`"
_KEY_IN_FIELD = re.compile(_QUOTED_KEY)
# Names that users have given stand in curly quotes, and keep their backticks.
_KEY_IN_TITLE = re.compile(rf"“[^“”]*”|(?<![^\s.(]){_QUOTED_KEY}")
_HIDDEN_SET = r"_(?:query|picked)-[0-9a-f]{16}(?:@v(?P<number>[0-9]+))?"
_HIDDEN_NAME = re.compile(rf"""(?P<call>in_set\(["'])?{_HIDDEN_SET}(?(call)["']\))""")
_SELECTION = re.compile(r"\bin_selection\([0-9]+\)")
_DELETED_PREFIX = re.compile(r"\b_deleted-[0-9]+-")
# The audit log cuts a long list short.
_ID_LIST = re.compile(r"""\basset\.id in \((?P<ids>["'0-9, ]*)(?:\)|(?P<cut>…))""")


def readable_field(name: str) -> str:
    """Return a field's name without the backticks that a query needs."""
    return _KEY_IN_FIELD.sub(_unquote, str(name))


def readable(text: object) -> str:
    """Return a query or a message with words in place of hidden sets and of lists of ids."""
    text = _HIDDEN_NAME.sub(_describe_hidden_set, str(text))
    text = _DELETED_PREFIX.sub("(deleted) ", _SELECTION.sub("a selection", text))
    return _ID_LIST.sub(_describe_ids, text)


def readable_title(text: object) -> str:
    """Return a title as `readable` does, and without backticks around its fields."""
    return _KEY_IN_TITLE.sub(_unquote, readable(text))


def _unquote(match: re.Match[str]) -> str:
    return match["key"].replace("``", "`") if match["key"] else match[0]


def _describe_hidden_set(match: re.Match[str]) -> str:
    return f"a selection (v{match['number']})" if match["number"] else "a selection"


def _describe_ids(match: re.Match[str]) -> str:
    return "a selection" if match["cut"] else format_count(len(re.findall("[0-9]+", match["ids"])), "selected asset")
