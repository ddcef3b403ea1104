"""Single sign-on and roles from groups, against a real OpenID Connect provider."""

import html

import pytest
from django.contrib.auth import get_user
from django.contrib.auth.models import User
from django.test import Client

from curation.accounts import invitations, sso
from curation.accounts.models import AuditEntry, Identity, server_administrators
from curation.accounts.passwords import issue_reset_link
from curation.accounts.sso_settings import read_provider
from scenebox import InvalidInput, Unavailable
from tests.support.callers import call, can_sign_in, refusal, signed_in, twice, user, with_token
from tests.support.identity_provider import running_identity_provider
from tests.support.waiting import free_port

pytestmark = pytest.mark.slow
PASSWORD = "a password of my own"
MEMBERS = "/projects/local/members"


@pytest.fixture(scope="module")
def running_provider(tmp_path_factory):
    with running_identity_provider(tmp_path_factory.mktemp("provider"), "http://testserver") as running:
        yield running


@pytest.fixture
def provider(running_provider, project, settings):
    settings.SCENEBOX_OIDC = running_provider.settings(ADMIN_GROUPS="operators, other operators")
    return running_provider


def sign_on(provider, name, groups=(), subject=None, start="/sso/start/", **claims):
    """Go to the provider and back. Return the browser, and the page on which it ends."""
    provider.enrol(subject := subject or f"id of {name}", preferred_username=name, groups=groups, **claims)
    browser = Client()
    return browser, browser.get(provider.sign_in(browser.get(start)["Location"], subject), follow=True)


def role_of(name):
    return User.objects.filter(username=name).values_list("memberships__role", flat=True).get()


def test_roles_follow_groups_at_each_sign_in_and_when_a_groups_role_changes(provider, project):
    boss = signed_in(user(project, "administrator"))
    for group, role in (("everybody", "viewer"), ("vision", "curator")):
        assert refusal(boss, f"{MEMBERS}/group-role/", group=group, role=role) is None
    assert "Sign in with Example ID" in Client().get("/sign-in/").text
    browser, page = sign_on(provider, "ada", ["everybody", "vision", "unknown"])
    assert (page.request["PATH_INFO"], role_of("ada")) == ("/projects/local/", "curator")
    assert browser.session.get_expiry_age() <= 12 * 3600
    assert "kept there" in refusal(browser, "/profile/password/", **twice(PASSWORD))
    assert "through a group" in refusal(boss, f"{MEMBERS}/role/", username="ada")

    sign_on(provider, "renamed", ["everybody"], subject="id of ada")
    assert (role_of("ada"), Identity.objects.count()) == ("viewer", 1)
    for role in ("administrator", "", "curator"):
        assert refusal(boss, f"{MEMBERS}/group-role/", group="everybody", role=role) is None
        assert role_of("ada") == (role or None)
    sign_on(provider, "ada", [])
    assert (role_of("ada"), browser.get("/projects/local/").status_code) == (None, 404)
    assert project.audit_entries.filter(user="ada", sentence="got the role curator through a group").exists()


def test_a_role_given_by_hand_outlasts_groups_until_it_is_removed(provider, project):
    boss = signed_in(user(project, "administrator"))
    project.group_roles.create(group="vision", role="curator")
    sign_on(provider, "ada", ["vision"])
    said = boss.post(f"{MEMBERS}/role/", {"username": "ada", "role": "viewer"}, follow=True).text
    assert "no longer follows their groups" in said
    for groups in ([], ["vision"]):
        sign_on(provider, "ada", groups)
        assert role_of("ada") == "viewer"
    assert "still a member through a group" in boss.post(f"{MEMBERS}/role/", {"username": "ada"}, follow=True).text
    assert role_of("ada") == "curator"


def test_a_projects_last_administrator_cannot_remove_their_own_group(provider, project):
    project.group_roles.create(group="leads", role="administrator")
    browser, _ = sign_on(provider, "ada", ["leads"])
    assert "without an administrator" in refusal(browser, f"{MEMBERS}/group-role/", group="leads")
    assert role_of("ada") == "administrator"


def test_a_group_makes_administrators_and_never_takes_the_last(provider, settings):
    settings.SCENEBOX_OIDC = provider.settings(ADMIN_GROUPS="operators", ALLOWED_GROUPS="staff")

    def administrators():
        return [each.username for each in server_administrators()]

    assert sign_on(provider, "ada", ["operators"])[0].get("/admin/").status_code == 200
    assert sign_on(provider, "ada", [])[0].get("/users/").status_code == 200
    sign_on(provider, "bob", ["operators"])
    assert administrators() == ["ada", "bob"]
    assert sign_on(provider, "ada", ["staff"])[0].get("/users/").status_code == 403
    assert administrators() == ["bob"]
    assert AuditEntry.objects.filter(user="ada", sentence__contains="stayed the server's last").count() == 1


def test_only_allowed_groups_and_active_users_get_in(provider, project, settings):
    settings.SCENEBOX_OIDC = provider.settings(ALLOWED_GROUPS="staff", GROUPS_CLAIM="realm_access.roles")
    project.group_roles.create(group="vision", role="curator")

    def visit(*groups):
        browser, page = sign_on(provider, "ada", realm_access={"roles": groups})
        return "in" if get_user(browser).is_authenticated else page.text

    assert ("in no group" in visit("vision"), User.objects.exists()) == (True, False)
    assert AuditEntry.objects.get(refused=True).sentence.startswith("tried to sign in as ada through single sign-on")
    assert visit("staff", "vision") == "in"
    api = with_token(User.objects.get())
    assert "in no group" in visit("vision")
    assert call(api, "post", "/api/v1/projects/local/count/")[0] == 404
    User.objects.update(is_active=False)
    assert "switched off" in visit("staff")


def test_an_equal_name_or_address_opens_no_account_and_its_owner_can_switch(provider):
    owner = User.objects.create_superuser("ada", "ada@example.com", PASSWORD)
    browser, page = sign_on(provider, "ada", email="ada@example.com")
    assert ("is taken" in page.text, get_user(browser).is_authenticated) == (True, False)

    def switch(subject):
        address = browser.post("/sso/connect/", {"old_password": PASSWORD})["Location"]
        return browser.get(provider.sign_in(address, subject), follow=True).text

    browser = signed_in(owner)
    assert "not your current" in refusal(browser, "/sso/connect/", old_password="a guess")
    sign_on(provider, "bob", ["operators"])
    assert "belongs to the user bob" in switch("id of bob")
    assert "From now on you sign in with Example ID" in switch("id of ada")
    assert not can_sign_in("ada", PASSWORD)
    returning = get_user(sign_on(provider, "ada")[0])
    assert (returning, returning.is_superuser) == (owner, True)


def test_a_reset_link_is_the_way_back_to_a_password(provider, project):
    project.group_roles.create(group="vision", role="curator")
    account = get_user(sign_on(provider, "Ada Lovelace", ["vision"])[0])
    assert refusal(Client(), issue_reset_link(account, None), **twice(PASSWORD)) is None
    assert can_sign_in("Ada-Lovelace", PASSWORD)
    assert list(account.memberships.values_list("role", "from_groups")) == [("curator", False)]
    assert not Identity.objects.exists()


def test_the_browser_returns_to_its_page_and_never_to_another_site(provider, project):
    _, link = invitations.invite(project, user(project, "administrator"), "viewer")
    assert "Join as ada" in sign_on(provider, "ada", start=f"/sso/start/?next={link}")[1].text
    for elsewhere in ("//elsewhere.invalid/", "https://elsewhere.invalid/", "sign-out"):
        assert sign_on(provider, "ada", start=f"/sso/start/?next={elsewhere}")[1].redirect_chain == [("/", 302)]


def test_the_admin_leads_to_the_page_that_offers_the_provider(provider):
    page = Client().get("/admin/sets/assetset/", follow=True)
    assert "Sign in with Example ID" in page.text and "/sso/start/?next=/admin/sets/assetset/" in page.text


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(provider):
    provider.enrol("1", preferred_username="ada")
    browser, other = Client(), Client()
    answer = provider.sign_in(browser.get("/sso/start/")["Location"], "1")
    other.get("/sso/start/")
    assert "another browser" in other.get(answer, follow=True).text
    assert "not in any project" in browser.get(answer, follow=True).text
    browser.post("/sign-out/")
    assert "has expired" in browser.get(answer, follow=True).text
    assert not any(get_user(each).is_authenticated for each in (browser, other))


def test_each_failure_of_the_provider_is_explained(provider, settings):
    sso.check_provider()
    browser = Client()
    declined = provider.sign_in(browser.get("/sso/start/")["Location"], "")
    assert "access_denied" in browser.get(declined, follow=True).text
    settings.SCENEBOX_OIDC = provider.settings(CLIENT_SECRET="an old secret")
    assert "invalid_client" in sign_on(provider, "ada")[1].text
    for issuer in (f"{provider.url}/no/such/realm", f"http://127.0.0.1:{free_port()}"):
        settings.SCENEBOX_OIDC = provider.settings(ISSUER=issuer)
        assert f"{issuer} did not answer" in html.unescape(browser.get("/sso/start/", follow=True).text)
        with pytest.raises(Unavailable, match="SCENEBOX_OIDC_ISSUER"):
            sso.check_provider()
    assert not User.objects.exists()


def test_settings_that_cannot_work_stop_the_start():
    client = {"SCENEBOX_OIDC_CLIENT_ID": "id", "SCENEBOX_OIDC_CLIENT_SECRET": "secret"}
    assert read_provider({"SCENEBOX_OIDC_ISSUER": " "}) is None
    with pytest.raises(InvalidInput, match="needs SCENEBOX_OIDC_ISSUER"):
        read_provider(client)
    for issuer in ("http://id.example.com", "id.example.com", "https://["):
        with pytest.raises(InvalidInput, match="must be an https"):
            read_provider(client | {"SCENEBOX_OIDC_ISSUER": issuer})
