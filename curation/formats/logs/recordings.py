"""Finds the files into which a recorder has split one recording."""

import re
from collections.abc import Sequence
from typing import Any

Facts = dict[str, Any]

_SUFFIX = re.compile(r"\.(?:bag|db3|mcap)(?:\.zstd)?$", re.IGNORECASE)
# ROS 1 puts the time at which each part began before its number.
_PART = re.compile(r"(?P<stem>.*?)_?(?:[0-9]{4}(?:-[0-9]{2}){5})?_(?P<number>[0-9]{1,9})", re.DOTALL)
_MAX_OVERLAP, _MAX_PAUSE = 10**9, 5 * 10**9


def group_parts(logs: Sequence[Facts]) -> list[list[Facts]]:
    """Group the facts of logs into recordings, each in order.

    Names alone would join `run_1` and `run_2`, so a part must also begin where the one before it ends.
    """
    recordings: list[list[Facts]] = []
    for facts in sorted(logs, key=lambda facts: (_split_name(facts)[0], facts.get("start_time", 0), facts["uri"])):
        if recordings and _continues(recordings[-1][-1], facts):
            recordings[-1].append(facts)
        else:
            recordings.append([facts])
    return recordings


def get_recording_name(parts: Sequence[Facts]) -> str:
    """Return the first part's name without its suffix, and without its number if the recording is split there."""
    name = _SUFFIX.sub("", parts[0]["name"])
    return (name.removesuffix("_0") if len(parts) > 1 else name) or parts[0]["name"]


def _split_name(facts: Facts) -> tuple[tuple[str, str, str], int | None]:
    """Return what all parts of the log's recording share, and its number among them."""
    folder, _, name = facts["uri"].rpartition("/")
    found = _PART.fullmatch(_SUFFIX.sub("", name))
    return (folder, found["stem"] if found else name, facts.get("format", "")), int(found["number"]) if found else None


def _continues(earlier: Facts, later: Facts) -> bool:
    (shared, number), following = _split_name(earlier), _split_name(later)
    if number is None or following != (shared, number + 1) or "end_time" not in earlier or "end_time" not in later:
        return False
    pause = later["start_time"] - earlier["end_time"]
    return -_MAX_OVERLAP <= pause <= _MAX_PAUSE and later["start_time"] > earlier["start_time"]
