"""How the API reads and writes JSON."""

from collections.abc import Mapping
from typing import IO, Any

from rest_framework import parsers, renderers

from curation.formats.text import decode_json_text, parse_json
from scenebox import jsontext
from scenebox.constants import MAX_REQUEST_BYTES
from scenebox.errors import InvalidInput


class TooLarge(InvalidInput):
    code = "too_large"
    status = 413


class JsonParser(parsers.BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping | None = None) -> Any:
        request = (parser_context or {})["request"]
        if int(request.META.get("CONTENT_LENGTH") or 0) > MAX_REQUEST_BYTES:
            raise TooLarge(f"A request may have at most {MAX_REQUEST_BYTES:,} bytes. Send it in parts.")
        data = stream.read()
        try:
            body = jsontext.loads(data)
        except (ValueError, RecursionError):
            # This parser is slower, but it accepts NaN and UTF-16, and its errors say what is wrong.
            body = parse_json(decode_json_text(data))
        if not isinstance(body, dict):
            raise InvalidInput("The request's body must be a JSON object.")
        return body


class JsonRenderer(renderers.BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, accepted_media_type: str | None = None, renderer_context: Any = None) -> bytes:
        return b"" if data is None else jsontext.dumps(data)
