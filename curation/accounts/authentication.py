"""The API's default checks: every caller shows a token, and a view that declares no access serves nobody."""

from typing import Any

from django.http import HttpRequest
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework import exceptions
from rest_framework.authentication import BaseAuthentication
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from curation.accounts import audit
from curation.accounts.encryption import digest
from curation.accounts.models import ApiToken
from curation.accounts.services import find_token


def bearer_secret(request: HttpRequest) -> str | None:
    """Return the secret in the request's `Authorization: Bearer` header, if it has one."""
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


class BearerAuthentication(BaseAuthentication):
    """Identifies the caller by an API token."""

    def authenticate(self, request: Request) -> tuple[Any, ApiToken] | None:
        if (secret := bearer_secret(request)) is None:
            return None
        token = find_token(secret)
        if token is None:
            if ended := ApiToken.objects.filter(digest=digest(secret)).first():
                audit.note_ended_token(ended)
            raise exceptions.AuthenticationFailed("The token is unknown, expired or revoked.")
        return token.user, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):
    """Describes the tokens in the OpenAPI schema."""

    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class DeclaredAccess(BasePermission):
    """Leaves the decision to the view's `authorize`, and refuses views that have none."""

    def has_permission(self, request: Request, view: Any) -> bool:
        return request.user.is_authenticated and hasattr(view, "authorize") and view.authorize(request)
