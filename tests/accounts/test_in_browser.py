import pytest
from playwright.sync_api import expect

from scenebox import PermissionDenied
from tests.support.pages import button, visit


def test_a_member_is_added_and_the_log_shows_it(page, server, sec):
    server.manage("shell", "-c", "from django.contrib.auth.models import User; User.objects.create_user('newcomer')")
    visit(page, sec)
    page.get_by_label(f"Project: {sec.project}").click()
    page.get_by_role("link", name="Members and audit log").click()
    page.get_by_label("User name").fill("newcomer")
    with page.expect_navigation():
        button(page, "Add").click()
    with page.expect_navigation():
        page.get_by_label("Role of newcomer").select_option("curator")
    page.get_by_role("link", name="Audit log", exact=True).click()
    expect(page.locator("main li")).to_contain_text(["newcomer from viewer to curator", "added newcomer to"])


def test_a_personal_token_is_shown_once_and_revoked(page, server, sec):
    page.goto("/tokens/")
    page.get_by_label("Name").fill("nightly")
    page.get_by_label("Read-only").check()
    button(page, "Make a token").click()
    secret = page.get_by_label("The token").input_value()
    assert server.client(sec.project, secret).count() == 0
    page.get_by_role("link", name="Done").click()
    assert secret not in page.content()
    page.on("dialog", lambda question: question.accept())
    page.get_by_role("listitem").filter(has_text="nightly").get_by_role("button", name="Revoke").click()
    expect(page.locator("main")).not_to_contain_text("nightly")
    with pytest.raises(PermissionDenied, match="revoked"):
        server.client(sec.project, secret).count()
