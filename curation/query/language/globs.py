"""Globs as `fnmatch` reads them, in regular expressions that both PostgreSQL and Arrow read."""

import re

_PART = re.compile(r"\*+|\?|\[!?+\]?+[^\]]{0,500}+\]|.", re.DOTALL)
_MEMBER = re.compile(r"(.)-(.)|(.)", re.DOTALL)
_NOTHING = "$."


def glob_to_regex(glob: str) -> str:
    """To be used with the flag that lets a dot match a line break."""
    return "^" + "".join(_translate(part) for part in _PART.findall(glob)) + "$"


def _translate(part: str) -> str:
    if part[0] in "*?":
        return ".*" if part[0] == "*" else "."
    if len(part) == 1:
        return _escape(part)
    negated = part[1] == "!"
    members = "".join(
        _escape(single) if single else f"{_escape(first)}-{_escape(last)}"
        for first, last, single in _MEMBER.findall(part[1 + negated : -1])
        if single or first <= last
    )
    if not members:
        return "." if negated else _NOTHING
    return f"[{'^' * negated}{members}]"


def _escape(character: str) -> str:
    return "\\" + character if character in r"\.^$*+?()[]{}|-:=&~" else character
