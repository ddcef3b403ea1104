"""Lays out a robot log's topics and times for the viewer."""

import datetime
from typing import Any

from curation.core.formatting import format_count, format_duration

_KINDS = {
    "image": "Images",
    "cloud": "Point clouds",
    "calibration": "Calibration",
    "transforms": "Transforms",
    "pose": "Poses",
    "gps": "GPS",
}
_DAY_SECONDS = 86_400
_LEAST_OFFSET_SHOWN = 10
"""Fewer seconds between a header's time and the log's are a delay, and no sign of another clock."""


def log_context(facts: dict[str, Any]) -> dict[str, Any]:
    """Return the log's start, and a row for each topic. Those that can be read come first."""
    topics = sorted(facts["topics"], key=lambda topic: (not topic["readable"], "kind" not in topic))
    start = datetime.datetime.fromisoformat(facts["taken_at"]) if "taken_at" in facts else None
    return {
        "start": f"{start:%Y-%m-%d %H:%M:%S} UTC" if start else "",
        "topics": [_describe_topic(topic, facts) for topic in topics],
        "has_sensors": any(topic["readable"] and topic["kind"] in ("image", "cloud") for topic in topics),
    }


def _describe_topic(topic: dict[str, Any], facts: dict[str, Any]) -> dict[str, Any]:
    first, last = ((topic[key] - facts["start_time"]) / 1e9 for key in ("start_time", "end_time"))
    duration = facts["duration"] or 1
    return topic | {
        "holds": "Depth images" if topic.get("is_depth") else _KINDS.get(topic.get("kind", ""), ""),
        "rate": (topic["count"] - 1) / (last - first) if last > first else None,
        "span": f"{first:,.1f} to {last:,.1f} s" if topic["count"] > 1 else f"At {first:,.1f} s",
        "left": f"{100 * first / duration:.2f}%",
        "width": f"{100 * (last - first) / duration:.2f}%",
        "clock": _describe_clock(topic),
    }


def _describe_clock(topic: dict[str, Any]) -> str:
    offset = (topic.get("header_time", topic["start_time"]) - topic["start_time"]) / 1e9
    if (seconds := abs(offset)) < _LEAST_OFFSET_SHOWN:
        return ""
    span = format_duration(seconds) if seconds < _DAY_SECONDS else format_count(round(seconds / _DAY_SECONDS), "day")
    return f"Stamped {span} {'later' if offset > 0 else 'earlier'}"
