"""Invitations, new members and new projects."""

import re
from datetime import timedelta

import pytest
import requests
from django.contrib.auth.models import User
from django.test import Client
from django.utils import timezone

from curation.accounts import invitations
from curation.accounts.models import AuditEntry, Invitation
from scenebox import NotFound
from tests.support.callers import can_sign_in, refusal, signed_in, twice, user

PASSWORD = "a password of my own"
MEMBERS = "/projects/local/members"


def roles(project):
    return dict(project.memberships.values_list("user__username", "role"))


def test_an_invitation_lets_one_person_make_an_account(project):
    boss = user(project, "administrator")
    page = signed_in(boss).post(f"{MEMBERS}/invite/", {"role": "curator", "note": "the intern"})
    link, code = re.search(r"http://testserver(/invitation/([\w-]+)/)", page.text).groups()
    assert code not in str([*Invitation.objects.values(), *AuditEntry.objects.values()])
    assert "the intern" in signed_in(boss).get(f"{MEMBERS}/").text
    assert "the intern" not in signed_in(user(project, "curator")).get(f"{MEMBERS}/").text
    browser = Client()
    assert "as curator" in browser.get(link).text
    assert "too common" in refusal(browser, link, username="intern", **twice("password"))
    for name in ("two words", "..", "x" * 151):
        assert "A user name has" in refusal(browser, link, username=name, **twice(PASSWORD))
    assert refusal(browser, link, username="intern", **twice(PASSWORD)) is None
    assert (roles(project)["intern"], browser.get("/projects/local/").status_code) == ("curator", 200)
    assert can_sign_in("intern", PASSWORD)
    assert "has been used" in refusal(Client(), link, username="second", **twice(PASSWORD))
    entry = project.audit_entries.latest("pk")
    assert (entry.user, entry.sentence) == ("intern", f"joined the project as curator, invited by {boss}")


@pytest.mark.parametrize("name", ["owner", "OWNER", "ｏｗｎｅｒ", "admin"])
def test_an_invitation_opens_no_existing_account_and_cannot_take_the_name_that_commands_promote(project, name):
    owner = User.objects.create_superuser("owner")
    _, link = invitations.invite(project, user(project, "administrator"), "viewer")
    assert "is taken" in refusal(browser := Client(), link, username=name, **twice(PASSWORD))
    owner.refresh_from_db()
    assert (owner.has_usable_password(), browser.get("/profile/").status_code) == (False, 302)
    assert Client().get(link).status_code == 200


def test_a_user_joins_with_their_own_account_and_is_never_demoted(project):
    boss, viewer, outsider = user(project, "administrator"), user(project, "viewer"), user(project)
    links = [invitations.invite(project, boss, "curator")[1] for _ in range(2)]
    assert "a member already" in signed_in(boss).get(links[0]).text
    assert "still unused" in refusal(signed_in(boss), links[0])
    assert [refusal(signed_in(viewer), links[0]), refusal(signed_in(outsider), links[1])] == [None, None]
    assert roles(project) == {boss.username: "administrator", viewer.username: "curator", outsider.username: "curator"}
    assert not Invitation.objects.exists()


@pytest.mark.parametrize("ending", ["expiry", "withdrawal", "author demoted", "author switched off"])
def test_an_invitation_ends(project, ending):
    boss = user(project, "administrator")
    invitation, link = invitations.invite(project, boss, "administrator")
    {
        "expiry": lambda: Invitation.objects.update(expires_at=timezone.now() - timedelta(seconds=1)),
        "withdrawal": lambda: signed_in(boss).post(f"{MEMBERS}/invitations/{invitation.pk}/withdraw/"),
        "author demoted": lambda: boss.memberships.update(role="curator"),
        "author switched off": lambda: User.objects.update(is_active=False),
    }[ending]()
    assert "has expired" in refusal(Client(), link, username="late", **twice(PASSWORD))
    assert User.objects.count() == 1


def test_adding_a_member_again_says_so_and_leaves_their_role(project):
    boss, curator = user(project, "administrator"), user(project, "curator")
    answer = refusal(signed_in(boss), f"{MEMBERS}/add/", username=curator.username, role="viewer")
    assert ("a member already, as curator" in answer, roles(project)[curator.username]) == (True, "curator")


def test_a_project_is_made_on_a_page(project):
    browser = signed_in(user(project, is_superuser=True))
    assert 'href="/new-project/"' in browser.get("/projects/local/sets/").text
    assert "exists already" in refusal(browser, "/new-project/", name="local")
    assert "cannot name a project" in refusal(browser, "/new-project/", name="a/b")
    made = browser.post("/new-project/", {"name": "Night drives"}, follow=True)
    assert (made.status_code, made.context["project"].name) == (200, "Night drives")


def test_a_script_invites_and_manages_users(server, sec):
    link, _ = sec.invite("curator", note="scripted"), sec.invite()
    sec.withdraw_invitation(sec.invitations()[1]["id"])
    assert [(each["role"], each["note"], each["created_by"]) for each in sec.invitations()] == [
        ("curator", "scripted", "admin")
    ]
    with requests.Session() as browser:
        token = browser.get(link).cookies["scenebox_csrf"]
        fields = {"username": "scripted@example.com", "csrfmiddlewaretoken": token, **twice(PASSWORD)}
        browser.post(link, fields).raise_for_status()
    sec.set_role("scripted@example.com", "viewer")
    assert sec.members() == [{"username": "scripted@example.com", "role": "viewer"}]
    sec.set_group_role("vision", "curator")
    assert sec.group_roles() == {"vision": "curator"}
    assert "scripted@example.com" in requests.get(sec.reset_link("scripted@example.com")).text
    sec.update_user("scripted@example.com", is_administrator=True, is_active=False)
    [listed] = [each for each in sec.users() if each["username"] == "scripted@example.com"]
    assert (listed["is_administrator"], listed["is_active"]) == (True, False)
    sec.delete_user("scripted@example.com")
    with pytest.raises(NotFound, match="no user"):
        sec.reset_link("scripted@example.com")
