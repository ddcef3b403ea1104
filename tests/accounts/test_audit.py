"""What the audit log records, and how it is read, filtered and exported."""

import csv
import io
import re
from datetime import timedelta

import pytest
from django.db import OperationalError
from django.test import Client
from django.utils import timezone

from curation.accounts import audit_log
from curation.accounts.models import ApiToken, AuditEntry
from curation.accounts.services import create_project
from curation.labeling.schemas import clean_schema
from curation.labeling.services import save_schema
from curation.limits import rates
from curation.sets.services import create_set, set_locked
from scenebox.errors import InvalidInput, PermissionDenied, RateLimited
from tests.support.callers import call, signed_in, user, with_token
from tests.support.images import write_images

API, PAGES = "/api/v1/projects/local", "/projects/local"


@pytest.fixture
def boss(project):
    return user(project, "administrator")


@pytest.fixture
def new_entries():
    """Return a function that gives the entries since its last call."""
    seen = set()

    def read():
        entries = list(AuditEntry.objects.exclude(pk__in=seen).order_by("pk"))
        seen.update(entry.pk for entry in entries)
        return entries

    return read


def read_page(browser, path):
    """Return the page's sentences, with their links in Markdown."""
    sentences = re.findall(r"<div><b>(.*?)</div>", browser.get(path).text)
    return [re.sub(r'<a href="(.*?)">(.*?)</a>', r"[\2](\1)", text).replace("</b>", "") for text in sentences]


def test_a_read_only_token_that_streams_is_named_for_the_commit_and_the_pack(server, sec, tmp_path):
    write_images(tmp_path, 2)
    sec.index(str(tmp_path))
    sec.create_set("train", query="")
    reader = server.client(token=server.manage("shell", "-v0", "-c", MAKE_READER).strip(), project=sec.project)
    for _ in range(2):
        assert len(reader.get_streamable_set("train")) == 2
    with pytest.raises(PermissionDenied):
        reader.delete_set("train")

    caused = list(sec.audit_log(via="read_only_token"))
    assert [entry["sentence"] for entry in caused] == [
        "admin started the job “Commit train”.",
        "admin committed train@v1 with 2 assets.",
        "admin started the job “Pack train@v1”.",
        "admin tried to delete a set, and was refused: This token is read-only.",
    ]
    assert {entry["token"][:13] for entry in caused} == {"training (sbx"}
    assert caused[1]["links"] == [{"text": "train@v1", "url": f"/projects/{sec.project}/sets/train@v1/samples/"}]
    assert [entry["details"] for entry in sec.audit_log(outcome="refused")] == [{"set_id": "train"}]
    with pytest.raises(InvalidInput, match="since"):
        list(sec.audit_log(since="yesterday"))


MAKE_READER = (
    "from curation.accounts.services import *; "
    "print(create_personal_token(first_administrator(), 'training', True, None))"
)


def test_a_change_whose_entry_cannot_be_written_does_not_happen(project, boss, monkeypatch, tmp_path):
    api = with_token(boss)
    create_set(project, None, "cars")

    def fail(*_, **__):
        raise OperationalError("The database has gone.")

    monkeypatch.setattr(AuditEntry, "save", fail)
    assert call(api, "patch", f"{API}/sets/cars/", {"name": "autos"})[0] == 503
    assert call(api, "post", f"{API}/streamable-sets/", {"set_id": "cars"})[0] == 503
    assert call(api, "post", f"{API}/sets/", {"name": "cars"})[0] == 409  # A refusal still reaches the caller.
    assert api.post(f"{API}/uploads/?name=a.csv", b"file,a", "application/octet-stream").status_code == 503
    assert (project.sets.get().name, project.jobs.count(), project.temporary_files.count()) == ("cars", 0, 0)
    assert not list((tmp_path / "store").rglob("temporary/*"))


def test_removals_are_entered_as_removals(project, boss, new_entries):
    browser, member = signed_in(boss), user(project, "viewer")
    save_schema(project, "cars", clean_schema({"box": ["car"]}))
    new_entries()
    browser.post(f"{PAGES}/labeling/schema/save/", {"schema": "cars", "remove": 1})
    browser.post(f"{PAGES}/members/role/", {"username": member.username, "role": ""})
    assert [(entry.action, str(entry)) for entry in new_entries()] == [
        ("Delete a label schema", f"{boss} moved the label schema “cars” to the trash."),
        ("Remove a member", f"{boss} removed {member} from the project."),
    ]


def test_refusals_are_entered_once_each_and_mistakes_not_at_all(project, boss, new_entries):
    viewer, outsider = user(project, "viewer"), user(create_project("other"), "administrator")
    looking, stranger, htmx = with_token(viewer), with_token(outsider), {"HX-Request": "true"}
    set_locked(create_set(project, None, "cars"), True)
    browser, api = signed_in(boss), with_token(boss)
    new_entries()
    for _ in range(3):
        assert call(looking, "post", f"{API}/delete-version/", {"version": "cars@v1"})[0] == 403
    assert call(stranger, "post", f"{API}/sets/", {"name": "words of an outsider"})[0] == 404
    assert signed_in(viewer).get(f"{PAGES}/audit-log/").status_code == 403
    assert "is locked" in browser.post(f"{PAGES}/sets/cars/rename/", {"name": "autos"}, headers=htmx).text
    assert call(api, "post", f"{API}/sets/", {"name": "a", "query": "("})[0] == 400
    assert call(api, "delete", f"{API}/sets/nothing/")[0] == 404

    entries = new_entries()
    assert [str(entry).replace(", and was refused", "") for entry in entries] == [
        f"{viewer} tried to delete a version: Only an administrator may do this.",
        f"{outsider} tried to open the project: They are not a member.",
        f"{viewer} tried to use {PAGES}/audit-log/: Only an administrator may do this.",
        f"{boss} tried to rename the set “cars”: The set cars is locked. A curator can unlock it on its page.",
    ]
    assert [(entry.times, entry.details) for entry in entries[:2]] == [(3, {"version": "cars@v1"}), (1, {})]
    assert not any(entry["refused"] for entry in api.get(f"{API}/audit-log/").json()["results"])
    assert len(api.get(f"{API}/audit-log/?outcome=refused").json()["results"]) == 4


def test_a_refusal_says_which_of_a_pages_purposes_was_tried(project, new_entries):
    browser = signed_in(user(project, "viewer"))
    new_entries()
    for path, form, attempt in [
        (f"{PAGES}/labeling/schema/save/", {"schema": "cars", "remove": 1}, "delete a label schema"),
        (f"{PAGES}/labeling/schema/save/", {"name": "cars"}, "save a label schema"),
        (f"{PAGES}/members/role/", {"username": "ann"}, "remove a member"),
        (f"{PAGES}/sets/cars/lock/", {"locked": "false"}, "unlock a set"),
        (f"{PAGES}/activity/undo/", {"direction": "redo"}, "redo a change"),
        (f"{PAGES}/activity/undo/", {"direction": "{}"}, "undo latest"),
        ("/users/delete/", {"username": "ann"}, "delete a user"),
    ]:
        assert browser.post(path, form).status_code == 403
        [entry] = new_entries()
        assert entry.sentence.startswith(f"tried to {attempt}, and was refused") and attempt in entry.action.lower()


def test_a_rate_limit_is_entered_once_for_a_route_whatever_the_job_and_the_wait(
    project, boss, new_entries, settings, monkeypatch
):
    api, waits = with_token(boss), iter([7, 6])
    for name in ("cars", "vans", "bikes"):
        create_set(project, None, name)
    settings.SCENEBOX_JOBS_PER_USER = 1
    assert call(api, "post", f"{API}/streamable-sets/", {"set_id": "cars"})[0] == 200
    new_entries()
    for name in ("vans", "bikes"):
        assert call(api, "post", f"{API}/streamable-sets/", {"set_id": name})[0] == 429

    def refuse(*_):
        raise RateLimited(f"Try again in {next(waits)} s.", {"retry_after": 1})

    monkeypatch.setattr(rates, "admit_request", refuse)
    assert [api.get(f"{API}/sets/{name}/").status_code for name in ("vans", "bikes")] == [429, 429]
    assert [(entry.sentence.partition(", and")[0], entry.times) for entry in new_entries()] == [
        ("tried to start the job “Commit vans”", 2),
        (f"tried to use {API}/sets/vans/", 2),
    ]


def test_a_refused_address_loses_its_password_and_signature(project):
    body = {"uri": "https://a.blob.test/c?sv=1&sig=hush", "endpoint": "http://ann:hush@127.0.0.1:9"}
    assert call(with_token(user(project, "viewer")), "post", f"{API}/sources/", body)[0] == 403
    assert AuditEntry.objects.get(refused=True).details == {
        "endpoint": "http://…@127.0.0.1:9",
        "uri": "https://a.blob.test/c?sv=1&sig=…",
    }


def test_a_tokens_life_shows_in_the_projects_that_it_opens(project, boss):
    owner, stranger = user(project, "curator"), user(create_project("other"), "administrator")
    browser = signed_in(owner)
    [secret] = re.findall(r"sbx_[\w-]+", browser.post("/tokens/make/", {"name": "ci", "days": 7, "read_only": 1}).text)
    browser.post(f"/tokens/{ApiToken.objects.get(name='ci').pk}/revoke/")
    for token in (secret, secret, "sbx_unknown"):
        assert Client(headers={"Authorization": f"Bearer {token}"}).get(f"{API}/sets/").status_code == 401

    assert read_page(signed_in(boss), f"{PAGES}/audit-log/?user={owner}") == [
        f"{owner} tried to use a token, and was refused: It has been revoked.",
        f"{owner} revoked the read-only token “ci” ({secret[:10]}…).",
        f"{owner} made the read-only token “ci” ({secret[:10]}…).",
    ]
    assert read_page(signed_in(stranger), f"/projects/other/audit-log/?user={owner}") == []
    assert AuditEntry.objects.get(refused=True).token == f"ci ({secret[:10]}…)"


def test_the_servers_log_has_refused_sign_ins_but_no_name_that_may_be_a_password(project, boss, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    for name in (boss.username, "correct horse"):
        Client().post("/sign-in/", {"username": name, "password": "wrong"})
    signed_in(boss).get("/admin/", follow=True)
    boss.set_password("a password of my own")
    boss.save()
    signed_in(boss).post("/profile/password/", {"old_password": "wrong"})
    assert read_page(signed_in(user(project, is_superuser=True)), "/audit-log/?outcome=refused") == [
        f"{boss} tried to confirm their password, and was refused.",
        f"{boss} tried to open the admin, and was refused: Only an administrator of the server may do this.",
        f"Somebody tried to sign in as {boss}, and was refused.",
    ]


def test_a_link_follows_its_set_and_never_leads_to_another(project, boss, django_assert_max_num_queries):
    browser, api = signed_in(boss), with_token(boss)
    call(api, "post", f"{API}/sets/", {"name": "<i>{}"})
    call(api, "delete", f"{API}/sets/i/")
    call(api, "post", f"{API}/sets/", {"name": "i"})
    project.sets.exclude(deleted_at=None).delete()
    assert read_page(browser, f"{PAGES}/audit-log/?user={boss}&typed=set") == [
        f"{boss} made the set “[i]({PAGES}/sets/i/)” with 0 assets.",
        f"{boss} moved the set “&lt;i&gt;{{}}” to the trash.",
        f"{boss} made the set “&lt;i&gt;{{}}” with 0 assets.",
    ]
    for number in range(20):
        create_set(project, None, f"set {number}")
    with django_assert_max_num_queries(12):
        browser.get(f"{PAGES}/audit-log/")


def test_the_page_the_file_and_the_api_take_the_same_filters(project, boss):
    browser, api, today = signed_in(boss), with_token(boss), timezone.now().date()
    AuditEntry.objects.all().delete()
    old = AuditEntry.objects.create(project=project, user="ann", action="Rename set", details={"name": "rainy"})
    AuditEntry.objects.filter(pk=old.pk).update(created_at=timezone.now() - timedelta(days=9))
    for _ in range(2):
        call(api, "post", f"{API}/sets/", {"name": "Rainy days"})
    create_set(create_project("other"), None, "Rainy nights")
    released, made = "ann did “Rename set”.", f"{boss} made the set “Rainy days” with 0 assets."
    refused = str(AuditEntry.objects.get(refused=True))

    for filters, expected in [
        ({"search": "RAINY"}, [released, made, refused]),
        ({"search": "days made"}, [made]),
        ({"user": "ann"}, [released]),
        ({"via": "token"}, [made, refused]),
        ({"via": "read_only_token"}, []),
        ({"outcome": "refused"}, [refused]),
        ({"since": today - timedelta(days=1), "outcome": "done"}, [made]),
        ({"until": today - timedelta(days=8)}, [released]),
    ]:
        query = {"outcome": "all", "typed": filters.get("search", "")} | filters
        assert [entry["sentence"] for entry in api.get(f"{API}/audit-log/", query).json()["results"]] == expected
        assert [row["sentence"] for row in read_file(browser, query)] == expected
        assert browser.get(f"{PAGES}/audit-log/", query).text.count("<div><b>") == len(expected)
    for wrong in ({"since": "x"}, {"via": "x"}, {"typed": "\0"}):
        assert browser.get(f"{PAGES}/audit-log/export/", wrong).status_code == 400


def read_file(browser, query=None):
    content = browser.get(f"{PAGES}/audit-log/export/", query).getvalue()
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def test_users_text_stays_text_in_a_spreadsheet(project, boss, monkeypatch):
    browser = signed_in(boss)
    AuditEntry.objects.all().delete()
    for name in ("@SUM", "-1+2", "007"):
        AuditEntry.objects.create(project=project, user=name, token='=A1;=B1\n"x" (sbx_1…)', action="+a", sentence="b")
    rows = read_file(browser)
    assert [(row["user"], row["sentence"]) for row in rows] == [
        ("'@SUM", "'@SUM b."),
        ("'-1+2", "'-1+2 b."),
        ("'007", "007 b."),
    ]
    assert {(row["token"], row["action"]) for row in rows} == {('\'=A1;=B1\n"x" (sbx_1…)', "'+a")}
    monkeypatch.setattr(audit_log, "MAX_EXPORTED_ENTRIES", 2)
    assert "at most 2 entries" in browser.get(f"{PAGES}/audit-log/export/").text
