"""A colleague's way in, and the lists that an administrator manages them in."""

import pytest
from playwright.sync_api import expect

from tests.support.identity_provider import running_identity_provider
from tests.support.pages import button, visit

PASSWORD = "a password of my own"


def choose_password(page, password):
    page.get_by_label("New password", exact=True).fill(password)
    page.get_by_label("New password again").fill(password)
    page.keyboard.press("Enter")


def test_a_colleague_joins_by_a_link_and_a_refused_demotion_leaves_the_list_true(page, sec):
    visit(page, sec, "members/")
    page.get_by_label("Invite as").select_option("administrator")
    button(page, "Make a link").click()
    link = page.get_by_role("region", name="New invitation").locator("code").inner_text()
    page.context.clear_cookies()
    page.goto(link)
    page.get_by_label("Choose a user name").fill("colleague")
    choose_password(page, "password")
    expect(page.locator("[data-errors]")).to_contain_text("too common")
    choose_password(page, PASSWORD)
    page.wait_for_url(f"**/projects/{sec.project}/")

    visit(page, sec, "members/")
    page.get_by_label("Role of colleague").select_option("viewer")
    expect(page.locator("#toast")).to_contain_text("without an administrator")
    expect(page.get_by_label("Role of colleague")).to_have_value("administrator")
    page.get_by_label("User name").fill("colleague")
    button(page, "Add").click()
    expect(page.locator("main")).to_contain_text("colleague is a member already, as administrator")


@pytest.mark.long
def test_a_user_resets_their_password_and_switches_to_single_sign_on(page, server, faults, settings, tmp_path):
    server.manage("shell", "-c", "from django.contrib.auth.models import User; User.objects.create_user('forgetful')")
    page.goto("/users/?typed=forgetful")
    page.locator("main summary").click()
    button(page, "Make a reset link").click()
    link = page.get_by_role("dialog").locator("code").inner_text()
    page.context.clear_cookies()
    page.goto(link)
    choose_password(page, PASSWORD)
    expect(page.locator("main")).to_contain_text("Your password is set")

    with running_identity_provider(tmp_path, server.url) as provider:
        settings.SCENEBOX_OIDC = provider.settings()
        provider.enrol("7", preferred_username="another name", groups=["vision"])
        page.goto("/profile/")
        page.get_by_label("one last time").fill(PASSWORD)
        button(page, "Switch to Example ID").click()
        page.get_by_label("Who").fill("7")
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text("Your groups at the last sign-in: vision")
        page.locator(".bar summary").click()
        button(page, "Sign out").click()
        page.get_by_role("link", name="Sign in with Example ID").click()
        expect(page.locator(".bar summary")).to_have_text("forgetful")
    faults[:] = [fault for fault in faults if not str(fault).startswith(provider.url)]
