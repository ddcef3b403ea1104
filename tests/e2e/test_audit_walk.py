"""Every route that writes leaves a true entry in the audit log, in the transaction that writes.

audit_sentences.txt says what each request of routes.txt must enter.
"""

import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from django.core.signals import request_finished
from django.db import connection

from curation.accounts import audit, audit_log
from curation.accounts.models import AuditEntry
from curation.sets import services as set_services
from tests.e2e.test_every_route import (
    DEFAULT_PARAMETERS,
    RANKS,
    is_django_admin,
    is_served,
    make_callers,
    read_table,
    send,
)
from tests.support.callers import user, with_token
from tests.support.vendors.base import KEY

WRITE = re.compile(r'\b(?:INSERT INTO|DELETE FROM|(?<!FOR )(?<!KEY )(?<!DO )UPDATE) "?(\w+)')
LOG = AuditEntry._meta.db_table
UNAUDITED_TABLES = {
    *("django_session", "axes_accessattempt", "jobs_idempotencykey", "limits_slowrequests"),
    # These hold what is only looked at, or is made again when it is needed.
    *("query_storedselection", "enrichment_queryimage", "assets_ledger"),
    *("streaming_plan", "sets_snapshot"),
}
UNAUDITED_ROWS = re.compile(r"""SET "last_login"|'_(query|picked)-""")
"""These are the time of a sign-in, and the hidden sets that stand for a query or a selection."""
NOTHING = "-"
ONLY_FOR_LOOKING = "- *"


@dataclass
class Trace:
    """Holds the tables that each transaction of a request wrote, and the entries that it left."""

    transactions: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)

    def watch(self, execute, sql, params, many, context):
        result = execute(sql, params, many, context)
        tables = WRITE.findall(str(sql))
        if tables and context["cursor"].rowcount and not UNAUDITED_ROWS.search(f"{sql} {params}"):
            # The test's own transaction surrounds the request, so each of the request's is an outermost savepoint.
            transaction = next(iter(connection.savepoint_ids), None) or object()
            self.transactions.setdefault(transaction, set()).update(tables)
        return result

    @property
    def unlogged_tables(self):
        unlogged = [tables for tables in self.transactions.values() if LOG not in tables]
        return set().union(*unlogged) - UNAUDITED_TABLES


@contextmanager
def tracing():
    trace, last = Trace(), AuditEntry.objects.latest("pk").pk

    def read_entries(**_):
        """Run when the response is finished, which is before the test rolls the request back."""
        trace.lines = audit_log.describe_entries(list(AuditEntry.objects.filter(pk__gt=last).order_by("pk")))

    request_finished.connect(read_entries)
    try:
        with connection.execute_wrapper(trace.watch):
            yield trace
    finally:
        request_finished.disconnect(read_entries)


def read_sentences():
    """Return `{(method, route): (sentences, request)}`, where the request replaces that of routes.txt."""
    table = {}
    for line in Path(__file__).with_name("audit_sentences.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            method, route, rest = line.split(maxsplit=2)
            sentences, _, request = rest.partition(" {")
            route = route.replace("API/", "/api/v1/PAGES/").replace("PAGES/", "projects/<str:project>/")
            table[method, route.removeprefix("/")] = sentences, request and "{" + request
    return table


def find_faults(caller, method, route, request, ids, expected):
    with tracing() as trace:
        response = send(caller, method, route, request, ids)
    if not is_served(response, route):
        yield f"answers {response.status_code}"
    if trace.unlogged_tables and expected != ONLY_FOR_LOOKING:
        yield f"writes {', '.join(sorted(trace.unlogged_tables))} in a transaction without an entry"
    sentences = ["".join(f"[{text}]" if url else text for text, url in line.parts) for line in trace.lines]
    said = " | ".join(sentence.removesuffix(".") for sentence in sentences) or NOTHING
    if not fnmatchcase(said, expected.replace("[", "[[]").replace(ONLY_FOR_LOOKING, NOTHING)):
        yield f"enters: {said}"
    for entry in (line.entry for line in trace.lines):
        if entry.refused or bool(entry.token) != route.startswith("api/"):
            yield f"enters “{entry}” as refused, or with the wrong token"
        if entry.user != str(response.wsgi_request.user) and caller.rank != "nobody":
            yield f"enters “{entry}” under the wrong user"
        if "<str:project>" in route and "local" not in entry.project_name + entry.sentence:
            yield f"enters “{entry}” outside the project"
        if ids["key"] in str(vars(entry)):
            yield "enters a secret"


@pytest.mark.slow
def test_every_route_that_writes_leaves_a_true_entry(project, sample_ids, s3_url):
    api_callers, page_callers = make_callers(project)
    ids, sentences = sample_ids | {"key": KEY, "sign_in_code": "unused", "s3_url": s3_url}, read_sentences()
    dismiss = f"/api/v1/projects/local/evaluations/{ids['evaluation']}/label-errors/{ids['label_error']}/dismiss/"
    # These give the curator something to reopen, to undo and to restore.
    curator = next(caller for caller in page_callers if caller.rank == "curator")
    assert api_callers[-1].client.post(dismiss).status_code < 300
    assert curator.client.post("/projects/local/delete-assets/", {"ids": ids["point_cloud"]}).status_code < 300
    table = {key: line for key, line in read_table().items() if key[0] != "get" and not is_django_admin(key[1])}
    wrong = [f"{key} is not in routes.txt" for key in sentences.keys() - table.keys()]
    # Eviction deletes files, which no rollback brings back.
    for (method, route), (rank, request) in sorted(table.items(), key=lambda item: "/evict" in item[0][1]):
        if rank == "signature":
            continue
        # A route that viewers may call needs no line if it writes nothing. The API's first viewer is a read-only token.
        default = NOTHING if RANKS.index(rank) <= RANKS.index("viewer") else "a line in audit_sentences.txt"
        expected, own_request = sentences.get((method, route), (default, ""))
        caller = next(each for each in (api_callers if route.startswith("api/") else page_callers) if each.rank == rank)
        faults = find_faults(caller, method, route, own_request or request, ids, expected)
        wrong += [f"{method} /{route} {fault}" for fault in faults]
    assert not wrong, "\n".join(wrong)


@pytest.mark.django_db(transaction=True)
def test_the_walk_finds_an_entry_that_is_missing_untrue_or_late(project, monkeypatch):
    caller = make_callers(project)[0][-1]
    assert with_token(user(project, "curator")).post("/api/v1/projects/local/sets/", {"name": "a"}, "application/json")
    ids = dict.fromkeys(re.findall(r"\$(\w+)", DEFAULT_PARAMETERS), 1) | {"key": "secret"}
    route, lock = "api/v1/projects/<str:project>/sets/<str:set_id>/", '{"<set_id>": "a", "locked": true}'

    def walk():
        return list(find_faults(caller, "patch", route, lock, ids, "locked the set “[a]”"))

    def lock_and_then_record(asset_set, locked):
        asset_set.save(update_fields=["locked"])
        audit.record(project, "locked the set “{}”", asset_set)

    assert walk() == []
    unlogged = "writes sets_assetset in a transaction without an entry"
    for service, faults in [
        (lambda asset_set, _: asset_set.save(), [unlogged, "enters: -"]),
        (lambda asset_set, _: set_services.rename_set(asset_set, "b"), ["enters: renamed the set “a” to “[b]”"]),
        (lock_and_then_record, [unlogged]),
    ]:
        monkeypatch.setattr(set_services, "set_locked", service)
        assert walk() == faults
