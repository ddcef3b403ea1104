"""Roles, the audit log, tokens, signing in, and rotating keys."""

import re
import subprocess

import pytest
from django.contrib.auth.models import User
from django.test import Client

from curation.accounts.models import AuditEntry
from curation.accounts.services import create_project
from curation.assets.sources import register_source
from scenebox import IntegrityError
from scenebox.clients import SceneEngineClient
from scenebox.clients.streaming import ManifestRenewal
from scenebox.clients.transport import Transport
from scenebox.shards.manifest import public_key_id, verify_manifest
from tests.support.callers import call, signed_in, user, with_token
from tests.support.images import streamed, write_images
from tests.support.server import SCENEBOX, server_environment

API = "/api/v1/projects/local"


def test_a_projects_administrator_manages_its_members_and_cannot_be_the_last_to_leave(project):
    boss, newcomer = user(project, "administrator"), user(project)
    api = with_token(boss)

    def set_role(member, role):
        return call(api, "post", f"{API}/members/", {"username": member, "role": role})[0]

    assert [set_role(boss.username, "viewer"), set_role("nobody", "viewer"), set_role(newcomer.username, "king")] == [
        409,
        404,
        400,
    ]
    assert [set_role(newcomer.username, "administrator"), set_role(boss.username, None)] == [204, 204]
    assert call(api, "get", f"{API}/members/")[0] == 404
    listed = with_token(newcomer).get(f"{API}/members/").json()["results"]
    assert listed == [{"username": newcomer.username, "role": "administrator"}]
    assert call(with_token(newcomer), "post", "/api/v1/projects/", {"name": "mine"})[0] == 403


def test_a_projects_administrator_cannot_reach_the_files_of_another(project, tmp_path):
    for folder in ("theirs/inner", "free"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "theirs")
    register_source(create_project("other"), str(tmp_path / "theirs"), None)
    boss = user(project, "administrator")
    for place, status in {"theirs": 403, "theirs/inner": 403, "link": 403, ".": 403, "free": 201}.items():
        assert call(with_token(boss), "post", f"{API}/sources/", {"uri": str(tmp_path / place)})[0] == status
    assert signed_in(boss).post("/projects/local/data/test/", {"source": tmp_path / "theirs"}).status_code == 403


def test_the_audit_log_has_changes_from_the_api_pages_and_admin_and_no_secret(project):
    curator, root = user(project, "curator"), user(project, is_superuser=True, is_staff=True)
    api, account = with_token(curator), {"name": "v", "vendor": "cvat", "url": "http://127.0.0.1:9", "secret": "hush"}
    assert [call(api, "post", f"{API}/sets/", {"name": "cars", "query": ""})[0] for _ in range(2)] == [201, 409]
    call(api, "post", f"{API}/count/")
    signed_in(curator).post("/projects/local/sets/cars/rename/", {"name": "autos"})
    call(with_token(root), "post", f"{API}/vendor-accounts/", account)
    chosen = {"action": "pack", "_selected_action": project.sets.get().pk}
    signed_in(root).post("/admin/sets/assetset/", chosen)
    signed_in(root).post(f"/admin/labeling/vendoraccount/{project.vendor_accounts.get().pk}/delete/", {"post": "yes"})

    entries = with_token(root).get(f"{API}/audit-log/").json()["results"]
    entries = [each for each in entries if each["via"] != "command"]  # Those made the test's tokens and source.
    assert [(each["user"], each["action"], each["details"]) for each in entries] == [
        (curator.username, "Make a static or live set", {"name": "cars"}),
        (curator.username, "Rename set", {"name": "autos", "set_id": "cars"}),
        (root.username, "Add an account at a vendor", {"name": "v", "vendor": "cvat", "url": account["url"]}),
        (root.username, "Pack a set in the admin", {"name": "cars"}),
        (root.username, "Delete a vendor account in the admin", {"name": "v"}),
    ]
    assert [each["token"][:6] for each in entries[:2]] == ["t (sbx", ""]
    assert signed_in(root).get("/projects/local/audit-log/?typed=autos").text.count("<b>") == 1


def test_users_make_and_revoke_only_their_own_tokens(project):
    owner, other = user(project, "curator"), user(project, "curator")
    page = signed_in(owner).post("/tokens/make/", {"name": "training", "days": "7", "read_only": "on"})
    [secret] = re.findall(r"sbx_[\w-]+", page.text)
    api, revoke = Client(headers={"Authorization": f"Bearer {secret}"}), f"/tokens/{owner.api_tokens.get().pk}/revoke/"
    assert signed_in(other).post(revoke).status_code == 404
    assert [call(api, "post", f"{API}/{path}/")[0] for path in ("count", "sets")] == [200, 403]
    assert secret not in signed_in(owner).get("/tokens/").text + str(list(AuditEntry.objects.values()))
    signed_in(owner).post(revoke)
    assert call(api, "post", f"{API}/count/")[0] == 401
    assert "from 1 to" in signed_in(owner).post("/tokens/make/", {"name": "a", "days": "-1"}).text


@pytest.mark.slow
@pytest.mark.parametrize("page", ["/sign-in/", "/admin/login/"])
def test_guessing_passwords_locks_that_name_out_and_no_other(db, page):
    for name in ("ada", "bob"):
        User.objects.create_superuser(name, password="the right one")

    def sign_in(name, password):
        return Client().post(page, {"username": name, "password": password}).status_code

    assert [sign_in("ada", f"guess {n}") for n in range(10)] == [200] * 9 + [429]
    assert [sign_in(name, "the right one") for name in ("ada", "bob")] == [429, 302]


def test_pages_have_a_content_security_policy_and_forms_need_their_token(project):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(user(project, "curator"))
    assert "default-src 'self'" in browser.get("/projects/local/sets/")["Content-Security-Policy"]
    assert browser.post("/projects/local/save-set/", {"name": "a", "all": "1"}).status_code == 403


@pytest.mark.slow
def test_the_deployment_check_is_clean_and_a_missing_secret_stops_the_start(server, tmp_path):
    settings = {"SCENEBOX_BEHIND_HTTPS": "1", "SCENEBOX_ALLOWED_HOSTS": "scenebox.example.com"}
    check = [*SCENEBOX, "manage", "--data-dir", server.data_dir, "check", "--deploy", "--fail-level", "WARNING"]
    assert "no issues (0 silenced)" in subprocess.check_output(check, env=server_environment(**settings), text=True)
    settings |= {"SCENEBOX_DATA_DIR": str(tmp_path), "DATABASE_URL": "postgres://127.0.0.1:9/none"}
    stopped = subprocess.run([*SCENEBOX, "web"], env=server_environment(**settings), capture_output=True, text=True)
    assert (stopped.returncode, "Set SCENEBOX_SECRET_KEY" in stopped.stderr) == (1, True)


@pytest.mark.slow
def test_rotating_the_key_breaks_no_running_job_until_the_old_one_is_retired(server, sec, tmp_path):
    write_images(tmp_path, 3)
    sec.index(tmp_path, set_id="all")
    old_key = sec.public_key()
    pinned = SceneEngineClient(server.token, server.url, sec.project, public_key=old_key)
    transport = Transport(server.url, server.token, sec.project)
    renew = ManifestRenewal(transport, sec.get_streamable_set("all").version, "auto", public_key_id(old_key))
    server.manage("rotate_signing_key", "--retire-after", "30")
    assert sec.public_key() != old_key
    assert verify_manifest(renew(), old_key).samples == len(streamed(pinned.get_streamable_set("all"))) == 3

    server.manage("rotate_signing_key", "--retire-after", "0")
    [entry] = server.api("GET", "audit-log/?search=retired+signing").json()["results"]
    assert entry["sentence"].startswith("A command on the server retired")
    with pytest.raises(IntegrityError, match="has been retired"):
        renew()
    assert len(streamed(sec.get_streamable_set("all"))) == 3
