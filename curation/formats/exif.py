"""The time, camera and position that a photo records."""

import datetime
import math
import re
from typing import Any

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from curation.formats.values import storable_text


def exif_facts(image: Image.Image) -> dict[str, Any]:
    """Damaged tags are common, and never a reason to refuse the picture."""
    try:
        exif = image.getexif()
        if not exif:
            return {}
        details, position = exif.get_ifd(IFD.Exif), exif.get_ifd(IFD.GPSInfo)
    except Exception:
        return {}
    facts = {
        "camera_make": _text(exif.get(Base.Make)),
        "camera_model": _text(exif.get(Base.Model)),
        "taken_at": _time(
            details.get(Base.DateTimeOriginal) or details.get(Base.DateTimeDigitized),
            details.get(Base.OffsetTimeOriginal),
        ),
        **_position(position),
    }
    return {name: value for name, value in facts.items() if value not in (None, "")}


def _text(value: Any) -> str:
    return storable_text(value.partition("\0")[0].strip()[:200]) if isinstance(value, str) else ""


def _time(value: Any, offset: Any) -> str | None:
    try:
        year, month, day, hour, minute, second = map(int, re.findall("[0-9]+", _text(value))[:6])
        moment = datetime.datetime(year, month, day, hour, minute, second)
    except (ValueError, OverflowError):
        return None
    zone = _text(offset)
    return moment.isoformat() + (zone if re.fullmatch(r"[+-](?:0[0-9]|1[0-4]):[0-5][0-9]", zone) else "")


def _position(tags: dict[int, Any]) -> dict[str, float]:
    try:
        latitude = _degrees(tags[GPS.GPSLatitude]) * (
            -1 if _text(tags.get(GPS.GPSLatitudeRef))[:1].upper() == "S" else 1
        )
        longitude = _degrees(tags[GPS.GPSLongitude]) * (
            -1 if _text(tags.get(GPS.GPSLongitudeRef))[:1].upper() == "W" else 1
        )
        altitude = float(tags.get(GPS.GPSAltitude, math.nan))
    except (KeyError, TypeError, ValueError):
        return {}
    # A camera without a fix writes zeros.
    if not (abs(latitude) <= 90 and abs(longitude) <= 180) or latitude == longitude == 0:
        return {}
    position = {"latitude": round(latitude, 7) + 0.0, "longitude": round(longitude, 7) + 0.0}
    below_sea = tags.get(GPS.GPSAltitudeRef) in (1, b"\x01")
    return position | (
        {"altitude": round(-altitude if below_sea else altitude, 3) + 0.0} if math.isfinite(altitude) else {}
    )


def _degrees(parts: Any) -> float:
    """Some cameras write unused minutes or seconds as 0/0."""
    degrees, minutes, seconds = map(float, parts)
    return degrees + sum(part for part in (minutes / 60, seconds / 3600) if math.isfinite(part))
