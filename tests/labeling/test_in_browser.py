import pytest
from playwright.sync_api import expect

from tests.support.pages import button, from_menu, visit
from tests.support.rounds import CAR, OTHER_CAR, get_boxes, send_cars, set_up_cars
from tests.support.vendors.base import KEY
from tests.support.vendors.segments import SegmentsDouble

OLD_CAR = {"label": "car", "bbox": [20, 15, 5, 5]}


@pytest.fixture
def vendor():
    with SegmentsDouble() as double:
        yield double


def expect_text(page, text):
    expect(page.locator("main")).to_contain_text(text)


def test_a_round_is_set_up_sent_reviewed_by_keys_and_sent_again(page, sec, vendor, tmp_path):
    good, bad, empty = set_up_cars(sec, vendor, tmp_path, 3, [OLD_CAR])
    visit(page, sec, "labeling/")
    button(page, "Add an account").click()
    page.get_by_role("combobox", name="Vendor").select_option("segments")
    for label, text in {"Name": "ours", "Its URL": vendor.url, "API key": KEY}.items():
        page.get_by_label(label).fill(text)
    button(page, "Save and test").click()
    expect(page.locator("body")).to_contain_text("Connected to Segments.ai: ada")
    button(page, "Edit").first.click()
    expect(page.get_by_label("API key")).to_be_empty()
    assert KEY not in page.content()
    page.keyboard.press("Escape")

    button(page, "Add a schema").click()
    expect(page.get_by_label("Boxes")).to_have_value("car")
    page.get_by_label("Name").fill("vehicles")
    page.get_by_label("Attributes").fill("pose")
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("a name, a colon")
    page.get_by_label("Attributes").fill("pose: lying, standing")
    button(page, "Save").click()
    expect_text(page, "vehicles")

    visit(page, sec, "sets/all/")
    button(page, "Send for labeling").click()
    page.get_by_label("Account").select_option("ours")
    page.get_by_label("Schema").select_option("vehicles")
    page.get_by_label("Pre-labels").select_option("ground_truth")
    button(page, "Send").click()
    expect(page.locator("h1")).to_have_text("Round 1: all Out")
    expect(page.get_by_role("link", name="Task")).to_have_count(3)
    for asset_id, shapes in {good: [CAR], bad: [OTHER_CAR], empty: []}.items():
        vendor.submit(asset_id, shapes)
    button(page, "Check now").click()
    page.get_by_role("link", name="Review 3", exact=True).click()

    expect(page.get_by_role("region", name="Before")).to_contain_text("1 label in ground_truth, 1 to go or change")
    expect(page.get_by_role("region", name="After").locator(".shape")).to_have_count(1)
    page.keyboard.press("a")
    expect_text(page, "2 to review")
    page.keyboard.press("c")
    page.keyboard.type("a car rear is cut\n")
    page.keyboard.press("r")
    expect_text(page, "1 to review")
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_label("Comment")).to_have_value("a car rear is cut")
    page.get_by_role("link", name="Round 1").click()
    from_menu(page, "Accept all 1…")
    button(page, "Accept").click()
    expect_text(page, "Succeeded")
    page.get_by_role("link", name="Open round 1").click()
    assert get_boxes(sec, "ground_truth") == {good: [[2, 3, 10, 8]], bad: [OLD_CAR["bbox"]]}

    button(page, "Send 1 reject again").click()
    expect(page.locator("h1")).to_have_text("Round 2: all Out")
    assert "a car rear is cut" in vendor.brief(bad)
    from_menu(page, "Revoke the image links")
    expect_text(page, "are revoked")
    assert vendor.fetch(vendor.link(bad))[0] == 403
    from_menu(page, "Cancel the round…")
    button(page, "Cancel the round").click()
    expect(page.locator("h1")).to_have_text("Round 2: all Cancelled")


def test_labels_that_changed_meanwhile_are_not_replaced_unseen(page, sec, vendor, tmp_path):
    [asset_id] = set_up_cars(sec, vendor, tmp_path, 1)
    round_ = send_cars(sec)
    vendor.submit(asset_id, [CAR])
    round_.poll()
    visit(page, sec, "labeling/1/review/")
    sec.add_assets([{"uri": tmp_path / "0000.jpg", "annotations": [OLD_CAR]}])
    page.keyboard.press("a")
    expect_text(page, "changed since this page was loaded")
    page.reload()
    expect_text(page, "Its labels in ground_truth have changed since it was sent")
    page.keyboard.press("a")
    expect(page.locator("#toast")).to_contain_text("Press Shift and A")
    assert get_boxes(sec, "ground_truth") == {asset_id: [OLD_CAR["bbox"]]}
    page.keyboard.press("Shift+A")
    expect(page.locator("h1")).to_have_text("Round 1: all Done")
    assert get_boxes(sec, "ground_truth") == {asset_id: [[2, 3, 10, 8]]}


def test_a_round_is_set_up_and_sent_from_the_admin(page, sec, vendor, tmp_path):
    ids = set_up_cars(sec, vendor, tmp_path, 2)

    def add(model, chosen, typed, outcome="added successfully"):
        page.goto(f"/admin/labeling/{model}/add/")
        for label, option in chosen.items():
            page.get_by_label(f"{label}:").select_option(label=option)
        for label, text in typed.items():
            page.get_by_label(f"{label}:", exact=True).fill(text)
        button(page, "Save").click()
        expect_text(page, outcome)

    account = {"Name": "by admin", "URL": vendor.url, "API key": KEY}
    add("vendoraccount", {"Project": sec.project, "Vendor": "Segments.ai"}, account)
    page.get_by_role("link", name="by admin").first.click()
    assert KEY not in page.content()
    add("labelschema", {"Project": sec.project}, {"Name": "by admin", "Boxes": "car, bus"})
    chosen = dict.fromkeys(("Account", "Label schema"), f"by admin ({sec.project})")
    add("round", chosen, {"Set": "nothing"}, "no set")
    add("round", chosen, {"Set": "all"})
    page.get_by_role("link", name="Round 1").first.click()
    expect_text(page, "total: 2")
    assert sec.labeling_round(1).retry().state == "out"
    assert sorted(vendor.asset_ids()) == sorted(ids)
