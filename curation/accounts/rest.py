"""What every API view shares: the access check, validated input, the audit log and paging."""

import re
from collections.abc import Callable
from typing import Any, ClassVar, cast

from django.db.models import QuerySet
from rest_framework import exceptions, pagination, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from curation.accounts import audit
from curation.accounts.access import Access, Caller
from curation.accounts.models import ApiToken, Project
from scenebox.errors import InvalidInput


class Pages(pagination.CursorPagination):
    ordering = "id"
    page_size = 100
    page_size_query_param = "limit"
    max_page_size = 1_000


class ApiView(APIView):
    access: ClassVar[dict[str, Access]] = {}
    pagination_class = Pages
    caller: Caller
    project: Project
    _given: dict[str, Any] = {}

    def admit(self, request: Request) -> bool:
        """Checks the caller against `access`, and sets `caller` and `project`."""
        method = "get" if request.method == "HEAD" else str(request.method).lower()
        if method not in self.access:
            raise exceptions.MethodNotAllowed(str(request.method))
        token = cast(ApiToken, request.auth)
        self.caller = Caller(token.user, token.read_only)
        needed = self.access[method]
        if "project" in self.kwargs:
            self.project = self.caller.project(self.kwargs["project"], needed)
        elif needed > Access.READ and not self.caller.is_administrator:
            self.caller.refuse(Access.ADMINISTER)
        return True

    def finalize_response(self, request: Request, response: Any, *arguments: Any, **options: Any) -> Any:
        method = str(request.method).lower()
        if method != "get" and self.access.get(method, Access.READ) > Access.READ and response.status_code < 300:
            action = re.split(r"\.\s", f"{getattr(self, method).__doc__} ")[0]
            given = self._given | self.kwargs
            audit.record(getattr(self, "project", None), self.caller.user, action, given, cast(ApiToken, request.auth))
        return super().finalize_response(request, response, *arguments, **options)

    def body(self, serializer_class: type[serializers.Serializer]) -> dict[str, Any]:
        if "Transfer-Encoding" in self.request.headers:  # Django would take such a body for an empty one.
            raise InvalidInput("Send the body with a Content-Length, not in chunks.")
        serializer = serializer_class(data=self.request.data)
        serializer.is_valid(raise_exception=True)
        if unknown := sorted(set(self.request.data) - set(serializer.fields)):
            raise exceptions.ValidationError(dict.fromkeys(unknown[:10], "There is no such field."))
        self._given = dict(self.request.data)
        return serializer.validated_data

    def page(self, rows: QuerySet, serializer_class: type[serializers.Serializer]) -> Response:
        return self.described_page(rows, lambda page: serializer_class(page, many=True).data)

    def described_page(self, rows: QuerySet, describe: Callable[[list[Any]], Any]) -> Response:
        pages = self.pagination_class()
        return pages.get_paginated_response(describe(pages.paginate_queryset(rows, self.request, self) or []))


class QueryField(serializers.CharField):
    """Query text is passed on untrimmed, so that error positions match what was typed."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_blank=True, trim_whitespace=False, **options)
