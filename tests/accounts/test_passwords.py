"""First passwords, changes of password and reset links."""

import re
from datetime import timedelta

import pytest
from axes.models import AccessAttempt
from django.contrib.auth.models import User
from django.test import Client
from django.utils import timezone

from curation.accounts.models import AuditEntry, PasswordReset
from curation.accounts.passwords import issue_reset_link
from curation.accounts.services import issue_sign_in_code
from curation.accounts.users import update_user
from scenebox import PermissionDenied
from tests.support.callers import call, can_sign_in, refusal, signed_in, twice, user, with_token

OLD, NEW = "the old password", "a brand new password"
CHANGE = "/profile/password/"


def member(project, role="viewer"):
    account = user(project, role)
    account.set_password(OLD)
    account.save()
    return account


@pytest.mark.parametrize("role", ["viewer", "curator"])
def test_a_member_changes_their_password_and_only_their_other_browsers_are_signed_out(project, role):
    account = member(project, role)
    here, elsewhere = signed_in(account), signed_in(account)
    assert "Current password" in here.get("/profile/").text
    assert "required" in refusal(here, CHANGE, **twice(NEW))
    assert "not your current" in refusal(here, CHANGE, old_password="a wrong guess", **twice(NEW))
    assert not re.search(f"a wrong guess|{NEW}", AccessAttempt.objects.get().post_data)
    assert "differ" in refusal(here, CHANGE, old_password=OLD, new_password1=NEW, new_password2=NEW + "!")
    assert "too common" in refusal(here, CHANGE, old_password=OLD, **twice("password"))
    assert refusal(here, CHANGE, old_password=OLD, **twice(NEW)) is None
    assert [browser.get("/profile/").status_code for browser in (here, elsewhere)] == [200, 302]
    assert [can_sign_in(account.username, password) for password in (OLD, NEW)] == [False, True]
    assert AuditEntry.objects.filter(user=account.username, sentence="changed their password").exists()
    assert NEW not in str(list(AuditEntry.objects.values()))


def test_guesses_at_the_old_password_are_limited(project):
    browser = signed_in(member(project))
    answers = [refusal(browser, CHANGE, old_password=guess, **twice(NEW)) for guess in [*"0123456789", OLD]]
    assert ["15 minutes" in answer for answer in answers] == [False] * 9 + [True] * 2


def test_the_sign_in_link_leads_the_owner_to_a_first_password_until_they_have_one(project):
    owner = User.objects.create_superuser("admin")

    def follow_link():
        browser = Client()
        return browser, browser.get(f"/sign-in/{issue_sign_in_code(owner)}/", follow=True).request["PATH_INFO"]

    assert follow_link()[1] == "/welcome/"
    browser, path = follow_link()
    assert (path, browser.get("/projects/local/").status_code) == ("/welcome/", 200)
    assert browser.get("/admin/password_change/")["Location"] == "/profile/"
    assert "old_password" not in browser.get("/profile/").text
    assert refusal(browser, CHANGE, **twice(NEW)) is None
    assert can_sign_in("admin", NEW)
    assert follow_link()[1] == "/projects/local/"
    assert "required" in refusal(browser, CHANGE, **twice(OLD))


def test_a_reset_link_works_once_and_lifts_a_lockout(project):
    account, root = member(project), user(project, is_superuser=True)
    old_browser = signed_in(account)
    assert not any(can_sign_in(account.username, guess) for guess in [*"0123456789", OLD])
    page = signed_in(root).post("/users/reset-link/", {"username": account.username})
    link, code = re.search(r"http://testserver(/reset/([\w-]+)/)", page.text).groups()
    assert code not in str([*PasswordReset.objects.values(), *AuditEntry.objects.values()])
    browser = Client()
    assert account.username in browser.get(link).text
    assert "too short" in refusal(browser, link, **twice("xq7"))
    assert refusal(browser, link, **twice(NEW)) is None
    assert [each.get("/profile/").status_code for each in (browser, old_browser)] == [200, 302]
    assert "has been used" in refusal(Client(), link, **twice(OLD))
    assert can_sign_in(account.username, NEW)


@pytest.mark.parametrize("ending", ["expiry", "newer link", "new password", "switched off", "issuer demoted"])
def test_a_reset_link_ends(project, ending):
    account, root, _ = member(project), user(project, is_superuser=True), user(project, is_superuser=True)
    link = issue_reset_link(account, root)
    assert Client().get(link).status_code == 200
    {
        "expiry": lambda: PasswordReset.objects.update(expires_at=timezone.now() - timedelta(seconds=1)),
        "newer link": lambda: issue_reset_link(account, root),
        "new password": lambda: refusal(signed_in(account), CHANGE, old_password=OLD, **twice(NEW)),
        "switched off": lambda: update_user(account, is_active=False),
        "issuer demoted": lambda: update_user(root, is_administrator=False),
    }[ending]()
    assert [Client().get(link).status_code, Client().post(link, twice(NEW + "!")).status_code] == [404, 404]


def test_a_projects_administrator_gets_no_reset_link_even_for_their_own_member(project):
    boss, account = user(project, "administrator"), member(project)
    assert "whole server" in refusal(signed_in(boss), "/users/reset-link/", username=account.username)
    assert call(with_token(boss), "post", f"/api/v1/users/{account.username}/reset-link/")[0] == 403
    with pytest.raises(PermissionDenied):
        issue_reset_link(account, boss)
    assert not PasswordReset.objects.exists()
