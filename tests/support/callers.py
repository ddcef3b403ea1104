"""The server's routes, and ways to call them in the test process."""

import re

from django.contrib.auth.models import User
from django.test import Client
from django.urls import get_resolver

from curation.accounts.models import ApiToken
from curation.accounts.services import issue_token


def routes(patterns=None, prefix=""):
    """Yield each route with its view."""
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        if hasattr(pattern, "url_patterns"):
            yield from routes(pattern.url_patterns, prefix + str(pattern.pattern))
        else:
            yield prefix + str(pattern.pattern), pattern.callback


def url_of(route):
    """Return a URL of the route, in the project "local" and with 1 for every other parameter."""
    route = re.sub(r"\(\?P<\w+>([^|)]*)[^)]*\)", r"\1", route).replace("<str:project>", "local")
    return "/" + re.sub(r"<[^>]+>", "1", route).replace("^", "").replace("$", "")


def api_calls():
    """Yield the method and a URL of each API call."""
    for route, view in routes():
        if route.startswith("api/"):
            yield from ((method, url_of(route)) for method in getattr(view.cls, "access", ["get"]))


def user(project, role=None, **flags):
    account = User.objects.create(username=f"user-{User.objects.count()}", **flags)
    if role:
        project.memberships.create(user=account, role=role)
    return account


def with_token(owner, **options):
    return Client(headers={"Authorization": f"Bearer {issue_token(ApiToken(user=owner, name='t', **options))}"})


def signed_in(owner):
    client = Client()
    client.force_login(owner)
    return client


def call(client, method, url, body=None):
    """Send JSON, and return the status with the error, which is None after a success."""
    response = getattr(client, method)(url, body or {}, content_type="application/json")
    return response.status_code, response.json()["error"] if response.status_code >= 400 else None


def refusal(client, url, **fields):
    """Send a form as a page does, and return the words with which it is refused, or None."""
    response = client.post(url, fields, headers={"HX-Request": "true"})
    assert response.status_code == 200, response.text
    return response.text if "SceneBox-Refusal" in response else None


def twice(password):
    """Return the two fields in which a form asks for a new password."""
    return {"new_password1": password, "new_password2": password}


def can_sign_in(username, password):
    return Client().post("/sign-in/", {"username": username, "password": password}).status_code == 302
