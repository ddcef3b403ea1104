"""The SDK's generated client, with plain dicts for answers. Its high-level client waits without a deadline."""

import itertools
from collections.abc import Iterator
from typing import Any

import urllib3
from cvat_sdk.api_client import ApiClient, Configuration
from cvat_sdk.api_client.exceptions import OpenApiException
from cvat_sdk.api_client.model_utils import to_json

from curation.labeling.vendors.base import Login
from curation.labeling.vendors.calls import Session

_PAGE = 100


class _Pool:
    """Stands in for the SDK's own, which repeats requests by itself and has no time limit."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def request(self, method: str, url: str, headers: Any, body: Any = None, fields: Any = None, **_: Any) -> Any:
        answer = self._session.request(method, url, headers=headers, data=body, params=fields)
        content_type = {"Content-Type": answer.headers.get("Content-Type", "")}
        return urllib3.HTTPResponse(answer.content, content_type, answer.status_code)


class Sdk:
    def __init__(self, login: Login, session: Session) -> None:
        headers = {"X-Organization": login.organization} if login.organization else {}
        self._client = ApiClient(Configuration(login.url, access_token=login.secret), headers=headers)
        self._client.rest_client.pool_manager = _Pool(session)

    def __call__(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """`name` is as in "tasks.create"."""
        group, method = name.split(".")
        try:
            return to_json(getattr(getattr(self._client, f"{group}_api"), method)(*arguments, **options)[0])
        except OpenApiException as error:
            raise ValueError(str(error)) from None

    def listed(self, group: str, /, **filters: Any) -> Iterator[dict[str, Any]]:
        for number in itertools.count(1):
            page = self(f"{group}.list", page=number, page_size=_PAGE, **filters)
            yield from page["results"]
            if not page.get("next"):
                return
