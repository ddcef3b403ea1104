"""Signing in with a password, and API tokens in Django's admin."""

import pytest
from playwright.sync_api import expect

from scenebox import PermissionDenied
from tests.support.pages import button


def test_signing_in_with_a_password_and_out_again(page, server):
    make_user = (
        "from django.contrib.auth.models import User; User.objects.create_user('visitor', password='a long one')"
    )
    server.manage("shell", "-c", make_user)
    page.context.clear_cookies()
    page.goto("/")
    for password, outcome in (("wrong", "do not match"), ("a long one", "not in any project")):
        page.get_by_label("User name").fill("visitor")
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(outcome)
    page.locator(".bar summary", has_text="visitor").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_token_is_shown_once_and_can_be_revoked(page, server, sec):
    page.goto("/admin/accounts/apitoken/add/")
    page.get_by_label("User:").select_option(label="admin")
    page.get_by_label("Name:").fill("training")
    page.get_by_label("Read only").check()
    button(page, "Save").click()
    secret = page.get_by_label("The token").input_value()
    reader = server.client(sec.project, secret)
    assert len(reader.get_streamable_set(query="")) == 0
    with pytest.raises(PermissionDenied, match="read-only"):
        reader.create_set("s")

    page.get_by_role("link", name="Back to the tokens").click()
    page.get_by_role("link", name="training", exact=True).click()
    assert secret not in page.content()
    page.get_by_label("Revoked").check()
    button(page, "Save").click()
    expect(page.locator("main")).to_contain_text("changed successfully")
    with pytest.raises(PermissionDenied, match="revoked"):
        reader.count()
