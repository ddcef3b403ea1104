"""Keeps other people's text from steering a terminal."""

import unicodedata

# Persian, the scripts of India and emoji are spelled with these.
_JOINERS = "\u200c\u200d"


def escape_control_codes(text: str) -> str:
    """Return the text as one line, with escape sequences and changes of writing direction spelled out."""
    if text.isprintable():
        return text
    return "".join(character if _is_harmless(character) else repr(character)[1:-1] for character in text)


def _is_harmless(character: str) -> bool:
    return character.isprintable() or character in _JOINERS or unicodedata.category(character) == "Zs"
