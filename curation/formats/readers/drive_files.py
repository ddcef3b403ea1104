"""Reads `drive.json`, which gives the calibration, poses and times of plain folders of sensors' files."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from curation.formats import calibration
from curation.formats.readers.base import describe_dropped
from curation.formats.text import parse_json
from scenebox.errors import InvalidInput

NAME = "drive.json"
MAX_INTEGER = 2**63 - 1

Fields = dict[str, Any]
FrameKey = tuple[str | None, str | None, Decimal]
"""This has the sequence and the sensor that an entry is for, where None means any, and the number in a file's name."""


@dataclass
class DriveFile:
    """Holds a file's entries, each in the form of an asset's fields."""

    calibration: dict[str, Fields] = field(default_factory=dict)
    frames: dict[FrameKey, Fields] = field(default_factory=dict)


def read_drive_file(text: str, notes: list[str]) -> DriveFile:
    """Return the entries. A faulty one is left out whole, with a sentence in `notes`."""
    document = parse_json(text)
    if not isinstance(document, dict) or not document.keys() & {"calibration", "frames"}:
        raise InvalidInput('It must be an object with "calibration", "frames" or both.')
    sensors, frames = document.pop("calibration", {}), document.pop("frames", [])
    if not isinstance(sensors, dict) or not isinstance(frames, list):
        raise InvalidInput('"calibration" must be an object with a key for each sensor, and "frames" a list.')
    notes += describe_dropped("keys", document)
    parsed = DriveFile()
    for sensor, entry in sensors.items():
        try:
            parsed.calibration[sensor] = _parse_calibration(entry)
        except InvalidInput as error:
            notes.append(f"The calibration of {sensor[:100]} is left out: {error}")
    for number, entry in enumerate(frames, 1):
        try:
            key, fields = _parse_frame(entry)
            if parsed.frames.setdefault(key, fields) != fields:
                parsed.frames[key] = {}
                raise InvalidInput("an earlier one gives that step other values, and is left out too.")
        except InvalidInput as error:
            notes.append(f"Entry {number} of the frames is left out: {error}")
    return parsed


def _check_keys(entry: Any, *known: str) -> None:
    """Refuse an unknown key, since a misspelt or inverted matrix would otherwise be lost without a word."""
    if not isinstance(entry, dict):
        raise InvalidInput(f"it must be an object with some of {', '.join(known)}.")
    if unknown := [key for key in entry if key not in known]:
        raise InvalidInput(f"{unknown[0][:60]!r} is not one of {', '.join(known)}.")


def _parse_calibration(entry: Any) -> Fields:
    _check_keys(entry, "ego_from_sensor", "intrinsics", "distortion")
    parsers: dict[str, Callable[[Any, str], Any]] = {
        "ego_from_sensor": lambda *given: calibration.store_matrix(calibration.parse_transform(*given)),
        "intrinsics": lambda *given: calibration.store_matrix(calibration.parse_intrinsics(*given)),
        "distortion": calibration.parse_distortion,
    }
    return {name: parsers[name](value, name) for name, value in entry.items() if value is not None}


def _parse_frame(entry: Any) -> tuple[FrameKey, Fields]:
    _check_keys(entry, "sequence", "sensor", "step", "timestamp", "world_from_ego")
    try:
        step = Decimal(str(entry.get("step")))
    except ArithmeticError:
        step = Decimal("NaN")
    if not step.is_finite():
        raise InvalidInput("step must be the number in the names of the frame's files.")
    fields: Fields = {}
    if (timestamp := entry.get("timestamp")) is not None:
        if isinstance(timestamp, str) and re.fullmatch("[0-9]{1,19}", timestamp):
            timestamp = int(timestamp)  # JavaScript can write so large a number only as text.
        if type(timestamp) is not int or not 0 <= timestamp <= MAX_INTEGER:
            raise InvalidInput("timestamp must be a whole number of nanoseconds, from 0.")
        fields["timestamp"] = timestamp
    if (pose := entry.get("world_from_ego")) is not None:
        matrix = calibration.parse_transform(pose, "world_from_ego")
        fields["pose"] = {"world_from_ego": calibration.store_matrix(matrix)}
    sequence, sensor = (None if entry.get(key) is None else str(entry[key]) for key in ("sequence", "sensor"))
    return (sequence, sensor, step), fields
