"""Every route and method, as every kind of caller. routes.txt names the least caller that each one serves."""

import re
from pathlib import Path

from curation.accounts.services import create_project
from tests.support.callers import routes, signed_in, url_of, user, with_token

RANKS = ["nobody", "outsider", "viewer", "curator", "administrator", "superuser"]
METHODS = ("get", "put", "patch", "delete", "post")


def table():
    lines = (line.split(maxsplit=2) for line in Path(__file__).with_name("routes.txt").read_text().splitlines())
    return {(method, route.removeprefix("/")): least for least, method, route in lines}


def is_refusal(answer, route):
    is_sent_to_sign_in = re.match("/sign-in/\\?|/admin/login/", answer.get("Location", ""))
    if route == "admin/logout/" and answer.get("Location") == "/admin/":
        return True
    return answer.status_code in (401, 403) or bool(is_sent_to_sign_in) or b"There is no project" in answer.content


def callers_of(project):
    """For the API and for pages. The last of each is served everywhere, and neither takes the other's credentials."""
    users = {"outsider": user(create_project("elsewhere"), "administrator", is_staff=True)}
    users |= {role: user(project, role) for role in ("viewer", "curator", "administrator")}
    users["superuser"] = root = user(project, is_superuser=True, is_staff=True)
    tokens = [("nobody", signed_in(root)), ("viewer", with_token(root, read_only=True))]
    tokens += [(rank, with_token(each)) for rank, each in users.items()]
    sessions = [("nobody", with_token(root)), *((rank, signed_in(each)) for rank, each in users.items())]
    return tokens, sessions


def test_each_route_serves_exactly_the_callers_that_the_table_names(project):
    (tokens, sessions), known, found, wrong = callers_of(project), table(), set(), []
    for route, _ in sorted(routes(), key=lambda each: each[0] == "sign-out/"):
        callers, url = tokens if route.startswith(("api/", "metrics")) else sessions, url_of(route)
        if route.startswith("admin/") and route != "admin/login/":  # Django's own: it is enough that others stay out.
            found.add(("any", re.sub(r"(add/|<path:object_id>/(history/|delete/|change/)?)$", "", route)))
            wrong += [(route, rank) for rank, client in callers[:-1] if not is_refusal(client.post(url), route)]
            continue
        if route == "metrics":  # Prometheus should get a read-only token, so that one is served too.
            callers = [("superuser", client) if client is tokens[1][1] else (rank, client) for rank, client in callers]
        answers = {method: getattr(callers[-1][1], method)(url) for method in METHODS}
        for method in (method for method, answer in answers.items() if answer.status_code != 405):
            found.add((method, route))
            least = known.get((method, route), "signature")
            others = [(rank, getattr(client, method)(url)) for rank, client in callers[:-1]]
            for rank, answer in [*others, ("superuser", answers[method])]:
                if is_refusal(answer, route) == (least != "signature" and RANKS.index(rank) >= RANKS.index(least)):
                    wrong.append((method, route, rank))
    assert (found ^ known.keys(), wrong) == (set(), [])
