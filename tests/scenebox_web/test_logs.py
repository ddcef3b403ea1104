import json
import logging
import sys

import pytest

from scenebox_web.monitoring import logs

SECRET = "Zx9" * 15


@pytest.mark.parametrize("format", ["json", "text"])
@pytest.mark.parametrize(
    "text",
    [
        f"Bearer sbx_{SECRET}",
        f"Cannot connect to redis://:{SECRET}@broker:6379/0",
        f"GET https://bucket.example/a.tar?X-Amz-Algorithm=a&X-Amz-Signature={SECRET} failed",
        f"with url: /container/a?sv=1&sig={SECRET}&sp=r",
        *(
            f"Internal Server Error: /{path}/{SECRET}/"
            for path in ("sign-in", "invitation", "reset", "files", "vendors/7")
        ),
        f"Internal Server Error: /thumbnails/1.1800000000.5.{'ab' * 32}:{SECRET}",
        f"the value was 'only-{SECRET}-here'",
    ],
)
def test_a_secret_reaches_no_line_by_a_message_or_a_traceback(text, format, monkeypatch):
    monkeypatch.setenv("SCENEBOX_STORE_SECRET", f"only-{SECRET}-here")
    monkeypatch.setenv("SCENEBOX_LOG_FORMAT", format)
    logs._find_configured_secrets.cache_clear()
    try:
        raise ValueError(text)
    except ValueError:
        record = logging.LogRecord("a.library", logging.ERROR, "", 0, "%s\n\udc80", (text,), sys.exc_info())
    line = logs.build_logging_settings()["formatters"]["default"]["()"]().format(record)
    assert (SECRET in line, line.count("[hidden]")) == (False, 2)
    assert format == "text" or (json.loads(line)["level"], "\n" in line) == ("error", False)
