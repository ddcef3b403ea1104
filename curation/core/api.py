"""The base of every API view: the access check, validated input and pagination."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, cast

from django.core.exceptions import ImproperlyConfigured
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema_field
from rest_framework import exceptions, pagination, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from curation.accounts.access import Access, Caller
from curation.accounts.models import ApiToken, Project
from curation.core.causes import current_cause
from scenebox.constants import CALL_HEADER
from scenebox.errors import InvalidInput, PermissionDenied

_MAX_UNKNOWN_FIELDS_NAMED = 10
_MAX_DIGITS_OF_REFUSED_BODY = 4


class IdCursorPagination(pagination.CursorPagination):
    """Lists rows oldest first, so that rows which are added meanwhile shift no page."""

    ordering = "id"
    page_size = 100
    page_size_query_param = "limit"
    max_page_size = 1_000


class NewestFirstPagination(IdCursorPagination):
    ordering = "-id"


class ApiView(APIView):
    """An API view that serves only the methods that it declares, and only to callers with the declared access."""

    access: ClassVar[dict[str, Access]] = {}
    """The least access that each HTTP method needs."""
    audit_actions: ClassVar[dict[str, str]] = {}
    """The audit log's short name for each method that writes. It is stored, so a released one never changes."""
    pagination_class = IdCursorPagination
    caller: Caller
    project: Project
    _raw_body: dict[str, Any] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        writing = {method for method, needed in cls.access.items() if method != "get" and needed > Access.READ}
        if writing != cls.audit_actions.keys():
            raise ImproperlyConfigured(f"{cls.__name__}.audit_actions must name the methods {sorted(writing)}.")

    def authorize(self, request: Request) -> bool:
        """Check the caller against `access`, and set `caller` and `project`."""
        method = "get" if request.method == "HEAD" else str(request.method).lower()
        if method not in self.access:
            raise exceptions.MethodNotAllowed(str(request.method))
        token = cast(ApiToken, request.auth)
        self.caller = Caller(token.user, token.read_only)
        self._describe_cause(request, method)
        needed = self.access[method]
        try:
            if "project" in self.kwargs:
                self.project = self.caller.project(self.kwargs["project"], needed)
            elif needed > Access.READ and not self.caller.is_administrator:
                self.caller.refuse(Access.ADMINISTER)
        except PermissionDenied:
            # The audit log says what was asked for, unless reading that would be costly.
            if 0 < len(request.headers.get("Content-Length", "")) <= _MAX_DIGITS_OF_REFUSED_BODY:
                with suppress(exceptions.APIException, InvalidInput, RecursionError):
                    self._keep_body()
            raise
        return True

    def _describe_cause(self, request: Request, method: str) -> None:
        cause = current_cause()
        cause.author, cause.token = self.caller.user, cast(ApiToken, request.auth)
        if notes := cause.request:
            notes.action, notes.is_write = self.audit_actions.get(method, ""), method in self.audit_actions
            notes.fields = self.kwargs
        cause.action = self.audit_actions.get(method, cause.action)
        # One call of the client may take several requests, and gives them all one key.
        if call_key := request.headers.get(CALL_HEADER):
            scope = f"{self.caller.user.pk} {self.kwargs.get('project')} {call_key}"
            cause.key = uuid.uuid5(uuid.NAMESPACE_URL, scope)

    def _keep_body(self) -> None:
        if isinstance(self.request.data, dict):
            self._raw_body = dict(self.request.data)
            if notes := current_cause().request:
                notes.fields = self._raw_body | self.kwargs

    def body(self, serializer_class: type[serializers.Serializer]) -> dict[str, Any]:
        """Return the request's validated body. A field that the serializer does not know is an error."""
        if "Transfer-Encoding" in self.request.headers:  # Django would take such a body for an empty one.
            raise InvalidInput("Send the body with a Content-Length, not in chunks.")
        self._keep_body()
        serializer = serializer_class(data=self.request.data)
        serializer.is_valid(raise_exception=True)
        if unknown := sorted(set(self.request.data) - set(serializer.fields)):
            named = unknown[:_MAX_UNKNOWN_FIELDS_NAMED]
            raise exceptions.ValidationError(dict.fromkeys(named, "There is no such field."))
        return serializer.validated_data

    def get_asked_query(self) -> tuple[Project, str, str] | None:
        """Return the project, the `query` and the `version` of the request's body, if it has a query."""
        query, version = self._raw_body.get("query"), self._raw_body.get("version")
        if not (query and isinstance(query, str) and hasattr(self, "project")):
            return None
        return self.project, query, version if isinstance(version, str) else ""

    def paginate(self, rows: QuerySet, serializer_class: type[serializers.Serializer]) -> Response:
        """Respond with the page of `rows` that the request's cursor names."""
        return self.paginate_with(rows, lambda page: serializer_class(page, many=True).data)

    def paginate_with(self, rows: QuerySet, serialize: Callable[[list[Any]], Any]) -> Response:
        """Respond as `paginate` does, with a function that turns the whole page into JSON at once."""
        paginator = self.pagination_class()
        page = paginator.paginate_queryset(rows, self.request, self) or []
        return paginator.get_paginated_response(serialize(page))


@extend_schema_field({"type": "array", "items": {"type": "string"}})
class IdListField(serializers.ListField):
    """Holds ids of assets or objects. They are checked together afterwards, as a field for each would take seconds."""


class QueryField(serializers.CharField):
    """Holds the text of a query. It is not trimmed, so that error positions match what was typed."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_blank=True, trim_whitespace=False, **options)
