"""Django's admin does what the product's pages do, by the same services, and enters what really happened."""

import pytest
from django.contrib.auth.models import User

from curation.accounts.access import Caller
from curation.accounts.models import AuditEntry, Project
from curation.indexing.schedules import save_schedule
from curation.jobs.runner import run_chunk
from curation.jobs.scheduling import claim_chunk
from tests.support.callers import call, signed_in, user, with_token
from tests.support.images import write_images

API, SETS = "/api/v1/projects/local", "/admin/sets/assetset"


class Admin:
    """Posts to the admin as a superuser, runs the jobs, and tells what the audit log got."""

    def __init__(self, project):
        self.user = user(project, is_superuser=True)
        self.browser, self.api = signed_in(self.user), with_token(self.user)

    def post(self, path, **fields):
        last = AuditEntry.objects.latest("pk").pk
        self.page = self.browser.post(path, fields, follow=True).text
        run_jobs()
        entries = AuditEntry.objects.filter(pk__gt=last).order_by("pk")
        assert {(entry.user, entry.via) for entry in entries} <= {(self.user.username, "admin")}
        return [entry.sentence for entry in entries]

    def act(self, path, action, *rows, **fields):
        return self.post(f"{path}/", action=action, _selected_action=[row.pk for row in rows], **fields)


def run_jobs():
    while chunk := claim_chunk():
        run_chunk(chunk)


@pytest.fixture
def admin(project):
    return Admin(project)


@pytest.fixture
def cars(transactional_db, project, admin, tmp_path):
    """Return a committed set with two of the project's three images."""
    write_images(tmp_path / "photos", 3)
    for path, body in [
        ("index", {"source": str(tmp_path / "photos")}),
        ("sets", {"name": "cars", "query": 'asset.name < "0002"'}),
        ("sets/cars/versions", {}),
    ]:
        assert call(admin.api, "post", f"{API}/{path}/", body)[0] < 300
        run_jobs()
    return project.sets.get()


@pytest.mark.slow
def test_a_committed_set_is_edited_locked_committed_packed_deleted_and_restored(project, admin, cars):
    change, first = f"{SETS}/{cars.pk}/change/", cars.members.first().asset_id
    assert admin.post(change, name="autos", add='asset.name = "0002.jpg"', remove=f"{first},", is_locked="on") == [
        "renamed the set “cars” to “autos”",
        "added 1 asset to the set “autos”",
        "removed 1 asset from the set “autos”",
        "locked the set “autos”",
    ]
    assert project.changes.latest("pk").member_count == 2  # The history can undo it.
    locked = "and was refused: The set cars is locked. A curator can unlock it on its page."
    assert admin.post(change, name="vans", is_locked="on") == [f"tried to change the set “autos”, {locked}"]
    assert "is locked" in admin.page and 'value="vans"' in admin.page
    assert admin.post(f"{SETS}/{cars.pk}/delete/", post="yes") == [f"tried to delete the set “autos”, {locked}"]
    assert admin.act(SETS, "unlock", cars) == ["unlocked the set “autos”"]
    assert admin.act(SETS, "pack", cars, message="Second") == [
        "started the job “Commit cars”",
        "committed cars@v2 with 2 assets",
        "started the job “Pack cars@v2”",
    ]
    newest = cars.versions.get(number=2)
    assert newest.message == "Second" and newest.snapshot.stored_pack

    call(admin.api, "post", f"{API}/sets/", {"name": "needs cars", "query": 'in_set("cars")', "live": True})
    assert admin.act(SETS, "delete_selected", cars) == [] and "needs cars" in admin.page
    assert admin.act(SETS, "delete_selected", cars, post="yes") == ["moved the set “autos” to the trash"]
    assert 'value="restore"' in admin.browser.get(change).text
    assert admin.act(SETS, "commit", cars) == [
        "tried to commit the set “autos”, and was refused: It is in the trash. Restore it first."
    ]
    assert admin.act(SETS, "restore", cars) == ["restored the set “autos” from the trash"]
    assert admin.api.get(f"{API}/sets/cars/").json()["name"] == "autos" and cars.versions.count() == 2


def test_a_form_saves_all_or_nothing_and_leaves_what_others_have_changed(project, admin, cars):
    change = f"{SETS}/{cars.pk}/change/"
    [refusal] = admin.post(change, name="autos", add="999999")
    assert (
        refusal.startswith("tried to change the set “cars”, and was refused")
        and "999999" in admin.page
        and project.sets.get().name == "cars"
    )

    call(admin.api, "patch", f"{API}/sets/cars/", {"name": "vans"})
    stale = {"name": "cars", "initial-name": "cars", "initial-is_locked": "False"}
    assert admin.post(change, **stale, is_locked="on") == ["locked the set “vans”"]

    admin.post(f"{SETS}/add/", project=project.pk, name="live", live="on", query="")
    change = f"{SETS}/{project.sets.get(slug='live').pk}/change/"
    assert "was refused" in admin.post(change, name="live", query='in_set("live")')[0]
    assert admin.post(change, name="live", query="asset.width > 1") == [
        "changed the live set “live” to hold the matches of asset.width > 1"
    ]


def test_a_refused_action_is_entered_as_refused_and_stops_no_other_row(project, admin, cars):
    call(admin.api, "post", f"{API}/enrich/")
    ended, queued = project.jobs.earliest("pk"), project.jobs.latest("pk")
    assert admin.act("/admin/jobs/job", "cancel", ended, queued) == [
        f"cancelled the job “{queued}”",
        f"tried to cancel the job “{ended}”, and was refused: The job has ended already (succeeded).",
    ]
    assert AuditEntry.objects.get(refused=True).project == project


@pytest.mark.slow
def test_a_version_a_source_with_assets_and_a_project_are_deleted(project, admin, cars, tmp_path):
    version, source = cars.versions.get(), project.sources.get(uri=tmp_path / "photos")
    assert admin.post(f"/admin/sets/version/{version.pk}/delete/", post="yes") == ["started the job “Delete cars@v1”"]
    assert "with 3 assets" in admin.browser.get(f"/admin/assets/source/{source.pk}/delete/").text
    assert admin.post(f"/admin/assets/source/{source.pk}/delete/", post="yes") == [
        f"started the job “Delete the source {source}”"
    ]
    assert (project.versions.count(), project.assets.count(), len(list(tmp_path.glob("photos/*")))) == (0, 0, 3)
    assert not project.sources.filter(pk=source.pk)

    delete = f"/admin/accounts/project/{project.pk}/delete/"
    assert "was refused" in admin.post(delete, post="yes")[0]
    assert admin.post(delete, post="yes", **{f"name-{project.pk}": "local"}) == ["deleted the project “local”"]
    assert not Project.objects.filter(name="local")


def test_a_sources_keys_are_replaced_once_they_have_worked(project, admin, s3_url):
    login = {"endpoint": s3_url, "key_id": "first", "secret": "hush"}
    added = admin.post("/admin/assets/source/add/", project=project.pk, uri="s3://bucket/drives", **login)
    assert added == ["added the source s3://bucket/drives"]
    change = f"/admin/assets/source/{project.sources.get(uri__startswith='s3').pk}/change/"
    assert "was refused" in admin.post(change, **login | {"key_id": "second", "secret": ""})[0]
    assert admin.post(change, **login | {"key_id": "third"}) == [
        "replaced the endpoint and keys of the source s3://bucket/drives"
    ]
    assert project.sources.get(uri__startswith="s3").key_id == "third"
    assert "hush" not in admin.browser.get(change).text + str(list(AuditEntry.objects.values()))


def test_users_have_no_stock_permissions_and_the_last_administrator_stays(project, admin, tmp_path):
    change = f"/admin/auth/user/{admin.user.pk}/change/"
    pages = admin.browser.get(change).text + admin.browser.get("/admin/auth/user/").text
    assert [name for name in ("user_permissions", "groups", "is_staff", "is_superuser") if name in pages] == [
        "is_superuser"
    ]
    for path, fields in [
        (change, {"username": admin.user.username, "is_active": "on"}),
        (change, {"username": admin.user.username, "is_superuser": "on"}),
        (change.replace("change", "delete"), {"post": "yes"}),
    ]:
        AuditEntry.objects.filter(refused=True).delete()  # An equal refusal would only be counted.
        [refusal] = admin.post(path, **fields)
        assert "without an administrator" in refusal and "without an administrator" in admin.page
    assert User.objects.filter(pk=admin.user.pk, is_superuser=True, is_active=True)

    other = user(project, is_superuser=True)
    (tmp_path / "photos").mkdir()
    schedule = save_schedule(project, Caller(other), str(tmp_path / "photos"), 5)
    assert admin.post(f"/admin/auth/user/{other.pk}/delete/", post="yes") == [
        f"deleted the user {other}, whose schedule passed to {admin.user}"
    ]
    assert admin.post(f"/admin/indexing/schedule/{schedule.pk}/delete/", post="yes") == [
        f"ended the schedule of {schedule.folder}"
    ]


def test_a_password_tokens_and_members_are_entered(project, admin, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    leaving, joining = user(project, "viewer"), user(project)
    password = dict.fromkeys(["password1", "password2"], "a long enough one")
    assert admin.post(f"/admin/auth/user/{joining.pk}/password/", **password) == [f"set the password of {joining}"]
    token = admin.user.api_tokens.get()
    assert admin.post(f"/admin/accounts/apitoken/{token.pk}/change/", name="t", revoked="on") == [
        f"revoked the token “t” ({token.start}…)"
    ]
    rows = {"TOTAL_FORMS": 2, "INITIAL_FORMS": 1, "0-id": leaving.memberships.get().pk, "0-DELETE": "on"}
    rows |= {"0-user": leaving.pk, "0-role": "viewer", "1-user": joining.pk, "1-role": "curator"}
    rows = {f"memberships-{name}": value for name, value in rows.items()}
    assert admin.post(f"/admin/accounts/project/{project.pk}/change/", name="fleet", **rows) == [
        "renamed the project “local” to “fleet”",
        f"added {joining} to the project as curator",
        f"removed {leaving} from the project",
    ]
    assert [member.user for member in project.memberships.all()] == [joining]
