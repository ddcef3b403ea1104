"""The server keeps an administrator, a command restores one, and a deleted user's schedules pass on."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection, transaction
from django.test import Client

from curation.accounts.access import Caller
from curation.accounts.models import AuditEntry, server_administrators
from curation.accounts.services import find_token
from curation.accounts.users import delete_user, update_user
from curation.indexing.schedules import save_schedule, start_due_runs
from scenebox import Conflict
from scenebox_web import startup
from scenebox_web.data_dir import DataDir
from tests.support.callers import call, can_sign_in, refusal, signed_in, twice, user, with_token
from tests.support.waiting import wait_until

PASSWORD = "a password of my own"


def test_the_last_administrator_cannot_leave_by_a_page_or_the_api(project):
    root, sleeper = user(project, is_superuser=True), user(project, is_superuser=True, is_active=False)
    browser, api, name = signed_in(root), with_token(root), root.username
    answers = [refusal(browser, "/users/delete/", username=name)]
    answers.append(call(api, "delete", f"/api/v1/users/{name}/")[1]["message"])
    for flag in ("is_administrator", "is_active"):
        answers.append(refusal(browser, "/users/change/", username=name, **{flag: "false"}))
        answers.append(call(api, "patch", f"/api/v1/users/{name}/", {flag: False})[1]["message"])
    assert ["without an administrator" in answer for answer in answers] == [True] * 6
    assert list(server_administrators()) == [root]
    assert AuditEntry.objects.filter(refused=True, sentence__startswith=f"tried to delete the user {name}").exists()

    assert refusal(browser, "/users/change/", username=sleeper.username, is_active="true") is None
    assert call(api, "delete", f"/api/v1/users/{name}/")[0] == 204
    assert list(server_administrators()) == [sleeper]


@pytest.mark.django_db(transaction=True)
def test_the_last_two_administrators_cannot_leave_at_the_same_moment():
    first, second = (User.objects.create_superuser(name) for name in ("first", "second"))
    has_ended = threading.Event()

    def leave():
        try:
            delete_user(second)
        finally:
            connection.close()
            has_ended.set()

    def is_waiting():
        with connection.cursor() as cursor:
            cursor.execute("SELECT EXISTS (SELECT FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid)))")
            return cursor.fetchone()[0]

    with ThreadPoolExecutor(1) as pool, transaction.atomic():
        update_user(first, is_administrator=False)
        leaving = pool.submit(leave)
        wait_until(lambda: has_ended.is_set() or is_waiting(), "the second administrator")
    assert isinstance(leaving.exception(), Conflict)
    assert list(server_administrators()) == [second]


@pytest.mark.parametrize("loss", [{"is_active": False}, {"is_superuser": False, "is_staff": False}, {"username": "x"}])
def test_a_command_restores_an_administrator(db, loss):
    User.objects.create_superuser("admin", password="forgotten")
    User.objects.update(**loss)
    call_command("restore_administrator", stdout=(printed := io.StringIO()))
    link = printed.getvalue().split()[-1].removeprefix("http://127.0.0.1:8000")
    assert refusal(browser := Client(), link, **twice(PASSWORD)) is None
    assert [browser.get(page).status_code for page in ("/users/", "/admin/")] == [200, 200]
    assert can_sign_in("admin", PASSWORD)
    assert AuditEntry.objects.filter(via="command", sentence="made a reset link for admin").exists()


def test_a_deleted_users_schedules_pass_to_an_administrator_and_go_on_running(project, tmp_path):
    oldest, heir, curator = (user(project, "curator", is_superuser=is_root) for is_root in (True, True, False))
    for author in (oldest, curator):
        (folder := tmp_path / "source" / author.username).mkdir()
        save_schedule(project, Caller(author), str(folder), 60)
    browser = signed_in(heir)
    said = browser.post("/users/delete/", {"username": curator.username}, follow=True).text
    assert f"Their schedule passed to {oldest}." in said
    assert delete_user(oldest).endswith(f"Their 2 schedules passed to {heir}.")
    start_due_runs()
    assert [(each.created_by, each.last_job.created_by) for each in project.schedules.all()] == [(heir, heir)] * 2


@pytest.mark.django_db(transaction=True)
def test_the_token_file_is_renewed_once_its_user_is_gone(tmp_path):
    data = DataDir(str(tmp_path))

    def owner_after_start():
        startup.ensure_administrator(data, replace_lost_token=True)
        return find_token(data.admin_token.read_text()).user

    owner, secret = owner_after_start(), data.admin_token.read_text()
    successor = User.objects.create_superuser("successor")
    assert (owner_after_start(), data.admin_token.read_text()) == (owner, secret)
    delete_user(owner)
    assert owner_after_start() == successor
