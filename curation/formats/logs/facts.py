"""Reads a whole log for its topics, their counts and their times."""

import datetime
from dataclasses import dataclass, field
from typing import IO, Any

from curation.formats.logs.contents import Pose, Transforms
from curation.formats.logs.messages import Message, Topic
from curation.formats.logs.opening import open_log
from curation.formats.logs.pictures import Picture
from scenebox.errors import InvalidInput, name_some

_MAX_TOPICS_NAMED = 30
_FIRST_REAL_TIME = 10**18
"""A clock that shows less than September 2001 counts from a simulation's or a computer's start."""


@dataclass(slots=True)
class _Tally:
    start_time: int
    end_time: int
    count: int = 0
    sample: dict[str, Any] | None = None
    """This describes the first message that could be decoded."""
    reasons: list[str] = field(default_factory=list)


def read_log_info(file: IO[bytes]) -> dict[str, Any]:
    """Return a log's facts. `dropped` names its damage, and the topics that cannot be read."""
    tallies: dict[Topic, _Tally] = {}
    with open_log(file) as log:
        for message in log.read():
            topic, time = message.topic, message.log_time
            tally = tallies.get(topic) or tallies.setdefault(topic, _Tally(time, time))
            tally.count += 1
            if time > tally.end_time:
                tally.end_time = time
            elif time < tally.start_time:
                tally.start_time = time
            if tally.sample is None and (topic.decoder or not tally.reasons):
                try:
                    tally.sample = _describe_message(message)
                except InvalidInput as error:
                    tally.reasons = tally.reasons or [str(error)]
        damage = log.problems
    if damage and not tallies:
        raise InvalidInput(" ".join(["The log has no whole message.", *damage[:2]]))
    topics = sorted((_describe_topic(*item) for item in tallies.items()), key=lambda each: (each["name"], each["type"]))
    facts: dict[str, Any] = {"format": log.format, "topics": topics, "messages": sum(each["count"] for each in topics)}
    if topics:
        start, end = min(each["start_time"] for each in topics), max(each["end_time"] for each in topics)
        facts |= {"start_time": start, "end_time": end, "duration": round((end - start) / 1e9, 6)}
        if start >= _FIRST_REAL_TIME:
            facts["taken_at"] = datetime.datetime.fromtimestamp(start // 10**9, datetime.UTC).isoformat()
    sentences = {"damage": damage, "dropped": damage + _describe_unreadable(topics)}
    return facts | {name: value for name, value in sentences.items() if value}


def _describe_message(message: Message) -> dict[str, Any]:
    content = message.decode()
    if isinstance(content, Transforms):
        return {}
    header_time, frame_id = (content.header_time, content.parent) if isinstance(content, Pose) else content.stamp
    sample: dict[str, Any] = {"header_time": header_time, "frame_id": frame_id}
    if isinstance(content, Picture):
        sample |= {"encoding": content.encoding, "is_depth": content.is_depth}
    return {name: value for name, value in sample.items() if value}


def _describe_topic(topic: Topic, tally: _Tally) -> dict[str, Any]:
    return {
        "name": topic.name,
        "type": topic.type,
        "count": tally.count,
        "start_time": tally.start_time,
        "end_time": tally.end_time,
        "readable": tally.sample is not None,
        **({"kind": topic.kind} if topic.kind else {}),
        **({"reason": tally.reasons[0]} if tally.sample is None else tally.sample),
    }


def _describe_unreadable(topics: list[dict[str, Any]]) -> list[str]:
    """Return a sentence for each sensor that cannot be read, and one for all topics of other types."""
    faulty = [each for each in topics if "kind" in each and not each["readable"]]
    sentences = [f"The topic {each['name']} cannot be read. {each['reason']}" for each in faulty[:_MAX_TOPICS_NAMED]]
    if len(faulty) > _MAX_TOPICS_NAMED:
        sentences.append(f"{len(faulty) - _MAX_TOPICS_NAMED:,} more topics cannot be read. The log's page names them.")
    if others := [f"{each['name']} ({each['type'] or 'no type'})" for each in topics if "kind" not in each]:
        sentences.append(f"These topics have types that are not read: {name_some(others, most=_MAX_TOPICS_NAMED)}.")
    return sentences
