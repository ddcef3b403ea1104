"""The loop in the browser: from a weak slice to fixed labels, a new version and a second evaluation."""

import re

from playwright.sync_api import expect

from tests.support.images import write_image
from tests.support.pages import button, query_box, visit

CAT = {"label": "cat", "bbox": [10, 10, 40, 40]}
DOG = {"label": "dog", "bbox": [70, 10, 40, 40]}
RUSHED = 6


def add_scenes(sec, folder):
    """Add scenes of a cat and a dog, which the model gets right. In the rushed batch, the cat is labelled as a dog."""
    sec.add_source(folder)
    records = [
        {
            "uri": write_image(folder / f"{number:02}.jpg", number, (128, 64)),
            "metadata": {"batch": "rushed" if number < RUSHED else "careful", "odd": number % 2},
            "annotations": [CAT | {"label": "dog"} if number < RUSHED else CAT, DOG],
        }
        for number in range(40)
    ]
    ids = sec.add_assets(records)
    predictions = {id_: [CAT | {"confidence": 0.9 - n / 100}, DOG | {"confidence": 0.95}] for n, id_ in enumerate(ids)}
    sec.add_predictions("detector", predictions)
    sec.commit_set(sec.create_set("val", ids=ids))


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def press_and_expect(page, key, text):
    with page.expect_event("load"):
        page.keyboard.press(key)
    expect(page.locator("main")).to_contain_text(text)


def test_a_weak_slice_leads_to_fixed_labels_a_new_version_and_a_better_evaluation(page, sec, tmp_path):
    add_scenes(sec, tmp_path)
    visit(page, sec, "models/")
    button(page, "Evaluate").click()
    page.get_by_label("Set or version").select_option("val@v1")
    page.get_by_role("dialog").get_by_role("button", name="Evaluate").click()

    link(page, "batch: rushed").click()
    expect(query_box(page)).to_have_value('batch = "rushed"')
    false_alarms = page.locator(".at-threshold dd").nth(1)
    expect(false_alarms).to_have_text(str(RUSHED))
    page.get_by_label("Confidence threshold", exact=True).fill("0.88")
    page.keyboard.press("ArrowRight")
    expect(page).to_have_url(re.compile(r"q=batch.*confidence=0\.89"))
    expect(false_alarms).to_have_text("2")
    page.get_by_role("link", name="2 objects: labelled dog, predicted as cat").click()
    expect(page.locator(".tile")).to_have_count(2)
    page.go_back()
    expect(false_alarms).to_have_text("2")

    with page.expect_event("load"):
        link(page, "Review labels").click()
    expect(page.locator("#case h2")).to_have_text("Wrong class: change “dog” to “cat”?")
    expect(page.locator(".side .shape.match")).to_have_text(["dog", "cat"])
    press_and_expect(page, "d", "Dismissed: change")
    press_and_expect(page, "u", f"1 of {RUSHED}")
    press_and_expect(page, "a", "Accepted: change")
    assert sec.count('batch = "rushed" and object(label = "cat")') == 1
    press_and_expect(page, "Control+z", f"1 of {RUSHED}")
    assert sec.count('batch = "rushed" and object(label = "cat")') == 0
    press_and_expect(page, "s", f"2 of {RUSHED}")
    press_and_expect(page, "ArrowLeft", f"1 of {RUSHED}")
    for number in range(2, RUSHED + 1):
        press_and_expect(page, "a", f"{number} of {RUSHED}")
    press_and_expect(page, "a", "Nothing is left to review")

    link(page, "Open the set to commit").click()
    button(page, "Commit and pack").click()
    button(page, "Commit").click()
    expect(page.locator("main")).to_contain_text("val@v2")
    link(page, "Models").click()
    button(page, "Evaluate").click()
    page.get_by_label("Set or version").select_option("val@v2")
    page.get_by_role("dialog").get_by_role("button", name="Evaluate").click()
    expect(page.locator(".metrics dd").first).to_have_text("1.000")
    expect(page.locator("#weak-slices")).to_contain_text("No value of any field")

    link(page, "Models").click()
    expect(button(page, "Compare")).to_be_disabled()
    for name in ("detector on val@v1", "detector on val@v2"):
        page.get_by_label(f"Compare {name}").check()
    button(page, "Compare").click()
    expect(page.locator("#conclusion")).to_contain_text("The candidate is better")
    expect(page.locator("#comparison")).to_contain_text(f"different labels: {RUSHED} new or edited")
    link(page, f"{RUSHED} labels").click()
    expect(page.locator(".tile")).to_have_count(RUSHED)
    assert sec.count('object(label = "cat")', version="val@v1") == 40 - RUSHED
