"""Every route and method, called by every kind of caller on objects that exist.

routes.txt has a line for each: the lowest rank that it serves, the method, the route, and the JSON of a valid request.
"""

import copy
import io
import json
import re
from dataclasses import dataclass
from pathlib import Path
from string import Template
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.db import transaction
from django.test import Client

from curation.accounts.models import ApiToken
from curation.accounts.services import create_project, issue_token
from tests.e2e.api_schema import ResponseValidator
from tests.support.callers import routes, signed_in, url_of, user, with_token
from tests.support.images import encoded, picture
from tests.support.vendors.base import KEY

RANKS = ["nobody", "outsider", "viewer", "curator", "administrator", "superuser"]
METHODS = ("get", "put", "patch", "delete", "post")
PARAMETER = re.compile(r"<(?:\w+:)?(\w+)>")
DEFAULT_PARAMETERS = """{
    "project": "local", "asset_id": "$image", "annotation_id": "$annotation", "set_id": "all", "job_id": $export_job,
    "number": 1, "row": 0, "schedule_id": $schedule, "source_id": $source, "dashboard_id": $dashboard,
    "chart_id": $chart, "token_id": $token, "code": "$sign_in_code", "evaluation_id": $evaluation,
    "view_id": $view
}"""


@dataclass
class Caller:
    rank: str
    client: Client
    token_id: int = 0
    """This is one of the caller's own tokens, since nobody may revoke another user's."""


def read_table():
    """Return `{(method, route): (lowest rank, request)}`."""
    table = {}
    for line in Path(__file__).with_name("routes.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            rank, method, route, *request = line.split(maxsplit=3)
            table[method, route.removeprefix("/")] = rank, "".join(request) or "{}"
    return table


def make_callers(project):
    """Return the callers of the API and those of pages. Each list ends with a superuser."""
    users = {"outsider": user(create_project("elsewhere"), "administrator", is_staff=True)}
    users |= {role: user(project, role) for role in ("viewer", "curator", "administrator")}
    users["superuser"] = root = user(project, is_superuser=True, is_staff=True)
    # The API must ignore a session, and pages a token.
    api_callers = [Caller("nobody", signed_in(root)), Caller("viewer", with_token(root, read_only=True))]
    page_callers = [Caller("nobody", with_token(root))]
    for rank, account in users.items():
        issue_token(token := ApiToken(user=account, name="spare"))
        api_callers.append(Caller(rank, with_token(account)))
        page_callers.append(Caller(rank, signed_in(account), token.pk))
    return api_callers, page_callers


def send(caller, method, route, request, ids):
    """Make a request, and undo what it did to the database and to the caller's cookies."""
    placeholders = ids | {"token": caller.token_id}
    fields = json.loads(Template(request).substitute(placeholders))
    defaults = json.loads(Template(DEFAULT_PARAMETERS).substitute(placeholders))
    url = "/" + PARAMETER.sub(lambda match: str(fields.pop(f"<{match[1]}>", defaults.get(match[1], 1))), route)
    file = make_file(fields.pop("<file>"), ids) if "<file>" in fields else None
    if method == "get":
        options = {"query_params": fields}
    elif route.startswith("api/") and file:
        url += "?" + urlencode({"name": file.name})
        options = {"data": file.read(), "content_type": "application/octet-stream"}
    elif route.startswith("api/"):
        options = {"data": fields, "content_type": "application/json"}
    else:
        options = {"data": fields | {"file": file} if file else fields}
    cookies = copy.deepcopy(caller.client.cookies)
    with transaction.atomic():
        response = getattr(caller.client, method)(url, **options)
        transaction.set_rollback(True)
    caller.client.cookies = cookies
    return response


def make_file(name, ids):
    if name.endswith(".csv"):
        return SimpleUploadedFile(name, b"file,a\n0000.jpg,1\n")
    if name.endswith(".png"):
        return SimpleUploadedFile(name, encoded(picture(0), "PNG"))
    np.savez(arrays := io.BytesIO(), ids=[ids["image"]], vectors=[[1.0, 0.0]])
    return SimpleUploadedFile(name, arrays.getvalue())


def is_refusal(response, route):
    """Tell whether the caller was turned away. The only 404 that counts is the one that hides a project."""
    location = response.get("Location", "")
    if route == "admin/logout/" and location == "/admin/":
        return True
    if response.status_code == 404:
        return b"There is no project" in response.content
    return response.status_code in (401, 403) or location.startswith(("/sign-in/?", "/admin/login/"))


def is_served(response, route):
    return response.status_code < 400 and not is_refusal(response, route)


def is_django_admin(route):
    return route.startswith("admin/") and route != "admin/login/"


def describe(method, route, caller, response):
    html = response.getvalue().decode(errors="replace")
    text = re.sub(r"<head>.*</head>|</main>.*|<[^>]*>", " ", html, flags=re.DOTALL)
    return f"{method} /{route} as {caller.rank}: {response.status_code} {' '.join(text.split()):.200}"


def pick_nearest(callers, lowest_rank):
    """Return nobody, the outsider, the read-only token, and those on either side of the lowest rank that is served."""
    line = RANKS.index(lowest_rank) if lowest_rank in RANKS else len(RANKS)
    return callers[:2] + [caller for caller in callers[2:] if RANKS.index(caller.rank) in (1, line - 1, line)]


@pytest.mark.slow
@pytest.mark.parametrize("ranks", ["nearest", pytest.param("all", marks=pytest.mark.long)])
def test_each_route_serves_exactly_the_callers_that_the_table_names(project, sample_ids, openapi, s3_url, ranks):
    api_callers, page_callers = make_callers(project)
    call_command("sign_in_link", "user-0", stdout=(link := io.StringIO()))
    sign_in_code = urlsplit(link.getvalue().strip()).path.split("/")[2]
    ids = sample_ids | {"key": KEY, "sign_in_code": sign_in_code, "s3_url": s3_url}
    validator = ResponseValidator(openapi)
    table = {key: entry for key, entry in read_table().items() if not is_django_admin(key[1])}
    # Eviction deletes files, which no rollback brings back.
    own_routes = sorted((route for route, _ in routes() if not is_django_admin(route)), key=lambda r: "/evict" in r)
    accepted, wrong = set(), []
    for route in own_routes:
        callers = api_callers if route.startswith(("api/", "metrics")) else page_callers
        if route == "metrics":  # Prometheus should get a read-only token, so a superuser's is served too.
            callers = [callers[0], Caller("superuser", callers[1].client), *callers[2:]]
        for method in METHODS:
            if (method, route) not in table:
                if send(callers[-1], method, route, "{}", ids).status_code != 405:
                    accepted.add((method, route))
                continue
            accepted.add((method, route))
            lowest_rank, request = table[method, route]
            for caller in callers if ranks == "all" else pick_nearest(callers, lowest_rank):
                response = send(caller, method, route, request, ids)
                is_allowed = lowest_rank != "signature" and RANKS.index(caller.rank) >= RANKS.index(lowest_rank)
                if not (is_served(response, route) if is_allowed else is_refusal(response, route)):
                    wrong.append(describe(method, route, caller, response))
            if route.startswith("api/") and route != "api/v1/schema/" and is_served(response, route):
                path, content_type = "/" + PARAMETER.sub(r"{\1}", route), response.get("Content-Type")
                wrong += validator.find_violations(
                    method, path, response.status_code, content_type, response.getvalue()
                )
    assert not wrong, "\n".join(wrong)
    assert accepted == table.keys()


@pytest.mark.slow
def test_only_superusers_get_into_djangos_admin(project, sample_ids):
    *others, superuser = make_callers(project)[1]
    admin_routes = {route: view for route, view in routes() if is_django_admin(route)}
    for route in admin_routes:
        assert [caller.rank for caller in others if not is_refusal(caller.client.post(url_of(route)), route)] == []
    sections = {re.sub(r"(add/|<path:object_id>/(history/|delete/|change/)?)$", "", route) for route in admin_routes}
    # The admin lists its apps in the order in which they were imported.
    sections = {
        re.sub(r"(?<=<app_label>)[\w|]+", lambda apps: "|".join(sorted(apps[0].split("|"))), s) for s in sections
    }
    assert {("any", section) for section in sections} == {key for key in read_table() if is_django_admin(key[1])}

    assert superuser.client.get("/admin/").status_code == 200
    for route, view in admin_routes.items():
        if route.endswith("/change/"):
            section = "/" + route.removesuffix("<path:object_id>/change/")
            assert superuser.client.get(section).status_code == 200, section
            if row := view.model_admin.model.objects.first():
                assert superuser.client.get(f"{section}{row.pk}/change/").status_code == 200, section
