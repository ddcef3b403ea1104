"""Recognises the ISO 8601 dates and times that queries treat as dates."""

import re

_MONTH_AND_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_LEAP_YEAR = r"(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)"
_TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,9})?)?"
_ZONE = r"(?:Z|[+-](?:0[0-9]|1[0-5])(?::?[0-5][0-9])?)"
# Python and PostgreSQL share this pattern. It admits only days that exist, so casting a match never fails.
DATE_PATTERN = rf"\A(?!0000)(?:[0-9]{{4}}-{_MONTH_AND_DAY}|{_LEAP_YEAR}-02-29)(?:[T ]{_TIME}{_ZONE}?)?\Z"
_DATE = re.compile(DATE_PATTERN)


def is_date(text: str) -> bool:
    return text[4:5] == "-" and _DATE.match(text) is not None
