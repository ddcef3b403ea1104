"""Formats log lines as text or JSON, and hides any secret that a library may have put in them."""

import functools
import logging
import os
import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

import orjson

from scenebox.errors import InvalidInput

_HIDDEN = "[hidden]"
_SECRET_PATTERNS = re.compile(
    r"""(?x)
      (?<=sbx_)[\w-]{20,}
    | (?<=://)[^/\s@]*:[^\s@]*(?=@)
    | (?<=\?)[^\s'"]*(?:sig|Signature|Credential)=[^\s'"]*
    | (?:(?<=/sign-in/)|(?<=/files/)|(?<=/shards/)|(?<=/thumbnails/))[\w:.%-]{40,}
    | (?:(?<=/invitation/)|(?<=/reset/))[\w-]{40,}
    | (?<=/vendors/)\d+/[\w-]{20,}
    """
)
_SECRET_VARIABLES = re.compile(r"SECRET|PASSWORD|TOKEN|CONNECTION_STRING")
_SHORTEST_SECRET = 8


def build_logging_settings() -> dict[str, Any]:
    format = os.environ.get("SCENEBOX_LOG_FORMAT", "").strip().lower() or "json"
    level = os.environ.get("SCENEBOX_LOG_LEVEL", "").strip().upper() or "INFO"
    if format not in _FORMATTERS or level not in ("INFO", "WARNING", "ERROR"):
        raise InvalidInput("SCENEBOX_LOG_FORMAT must be json or text, and SCENEBOX_LOG_LEVEL info, warning or error.")
    app_loggers = {name: {"level": level} for name in ("curation", "streaming", "scenebox_web")}
    # Our own line for each request says what these would, and names no path, which may be a secret.
    request_loggers = {name: {"level": "ERROR"} for name in ("django.request", "axes")}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"default": {"()": _FORMATTERS[format]}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "default"}},
        "root": {"handlers": ["stderr"], "level": "ERROR" if level == "ERROR" else "WARNING"},
        "loggers": app_loggers | request_loggers,
    }


def hide_secrets(text: str) -> str:
    from django.conf import settings

    # The doctor also speaks where the settings cannot be loaded.
    login = settings.SCENEBOX_STORE_LOGIN if settings.configured else None
    for secret in _find_configured_secrets(login.secret if login else ""):
        text = text.replace(secret, _HIDDEN)
    return _SECRET_PATTERNS.sub(_HIDDEN, text)


@functools.cache
def _find_configured_secrets(store_secret: str) -> list[str]:
    secrets = [value for name, value in os.environ.items() if _SECRET_VARIABLES.search(name)]
    secrets += [unquote(found) for value in os.environ.values() for found in re.findall(r"://[^/:]*:(.*)@", value)]
    secrets.append(store_secret)
    return sorted((secret for secret in secrets if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)


class _TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return hide_secrets(super().format(record))


class _JsonFormatter(logging.Formatter):
    """What a caller passes as `extra={"facts": {...}}` becomes members of the line."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps({name: _sanitize(value) for name, value in line.items()}).decode()


def _sanitize(value: Any) -> Any:
    return hide_secrets(value).encode(errors="replace").decode() if isinstance(value, str) else value


_FORMATTERS = {"json": _JsonFormatter, "text": _TextFormatter}
