"""The server's routes, and ways to call them in the test process."""

import re

from django.contrib.auth.models import User
from django.test import Client
from django.urls import get_resolver

from curation.accounts.models import ApiToken
from curation.accounts.services import issue_token


def routes(patterns=None, prefix=""):
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        if hasattr(pattern, "url_patterns"):
            yield from routes(pattern.url_patterns, prefix + str(pattern.pattern))
        else:
            yield prefix + str(pattern.pattern), pattern.callback


def url_of(route):
    route = re.sub(r"\(\?P<\w+>([^|)]*)[^)]*\)", r"\1", route).replace("<str:project>", "local")
    return "/" + re.sub(r"<[^>]+>", "1", route).replace("^", "").replace("$", "")


def api_calls():
    for route, view in routes():
        if route.startswith("api/"):
            yield from ((method, url_of(route)) for method in getattr(view.cls, "access", ["get"]))


def user(project, role=None, **flags):
    made = User.objects.create(username=f"user-{User.objects.count()}", **flags)
    if role:
        project.memberships.create(user=made, role=role)
    return made


def with_token(owner, **options):
    return Client(headers={"Authorization": f"Bearer {issue_token(ApiToken(user=owner, name='t', **options))}"})


def signed_in(owner):
    client = Client()
    client.force_login(owner)
    return client


def call(client, method, url, body=None):
    answer = getattr(client, method)(url, body or {}, content_type="application/json")
    return answer.status_code, answer.json()["error"] if answer.status_code >= 400 else None
