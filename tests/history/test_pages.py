"""The Activity page, a change's page, and which change Ctrl+Z picks."""

import json
from datetime import timedelta

import pytest
from django.utils import timezone

from curation.core.pages import REFUSAL_HEADER
from curation.history import views


def press(member, direction, **fields):
    """Press a shortcut, and return the page's message, or the dialog if it asks first."""
    response = member.post("activity/undo/", direction=direction, **fields)
    events = json.loads(response.get("HX-Trigger", "{}"))
    if "undo-started" in events:
        return member.browser.get(events["undo-started"]["url"]).json()["message"]
    return events["done"]["message"] if events else response.text


@pytest.mark.slow
def test_the_shortcuts_step_through_the_users_own_changes(curator, colleague):
    ids = colleague.write({}, {})
    for speed in (1, 2):
        curator.post(f"assets/{ids[0]}/field/", field="speed", value=speed)
    colleague.set_fields(ids[1], speed=9)
    steps = [("undo", 1), ("undo", None), ("undo", None), ("redo", 1), ("redo", 2), ("redo", 2), ("undo", 1)]
    messages = []
    for direction, speed in steps:
        messages.append(press(curator, direction))
        assert curator.values(ids, "speed") == [speed, 9]
    assert messages[1:4] == [
        "Undone: Set speed on 0.jpg.",
        "You have no change to undo.",
        "Redone: Set speed on 0.jpg.",
    ]
    curator.set_fields(ids[0], city="Oslo")
    assert press(curator, "redo") == "You have no change to redo."


def test_the_shortcut_says_what_it_left_alone_and_then_moves_on(curator, colleague):
    ids = colleague.write({})
    curator.set_fields(ids[0], city="Oslo")
    curator.set_fields(ids[0], speed=1)
    colleague.set_fields(ids[0], speed=2)
    assert press(curator, "undo") == "Not undone: Edit the metadata of 0.jpg. Later work on 1 asset was left alone."
    assert "left as it is: the field speed" in curator.get(f"activity/{curator.latest.pk}/").text
    press(curator, "undo")
    assert curator.values(ids, "city") + curator.values(ids, "speed") == [None, 2]


def test_an_old_or_large_change_is_undone_only_after_a_question(curator, project, monkeypatch):
    monkeypatch.setattr(views, "_MAX_ASSETS_WITHOUT_ASKING", 1)
    ids = curator.write({}, {})
    curator.set_fields(ids[0], speed=1)
    assert 'name="confirmed"' in press(curator, "undo", always_ask=1)
    project.changes.update(at=timezone.now() - timedelta(hours=1))
    assert 'name="confirmed"' in press(curator, "undo")
    curator.write(*[{"metadata": {"speed": 2}}] * 2)
    change = curator.latest
    assert 'name="confirmed"' in press(curator, "undo")
    assert 'name="confirmed"' in curator.post(f"activity/{change.pk}/undo/").text
    assert curator.values(ids, "speed") == [2, 2]
    curator.post(f"activity/{change.pk}/undo/", confirmed=1)
    assert curator.values(ids, "speed") == [1, None]


def test_activity_is_filtered_by_author_and_offers_viewers_no_undo(curator, colleague, viewer):
    ids = curator.write({})
    colleague.post(f"assets/{ids[0]}/tags/", tags="<b>")
    page = curator.get(f"activity/?author={colleague.user}").text
    assert "Tag “&lt;b&gt;” on 0.jpg" in page
    assert ("Add or update" in page, "/undo/" in page, "/undo/" in viewer.get("activity/").text) == (False, True, False)


def test_a_changes_page_shows_before_and_after_as_text_and_opens_the_grid(curator):
    ids = curator.write({"metadata": {"<i>": "<b>"}, "annotations": [{"label": "<u>", "bbox": [1, 2, 3, 4.5]}]}, {})
    curator.write({"metadata": {"<i>": "<s>"}, "annotations": []})
    change = curator.latest
    for path in (f"activity/{change.pk}/", f"assets/{ids[0]}/history/", f"activity/?asset={ids[0]}"):
        page = curator.get(path).text
        for shown in ("<del>&lt;b&gt;</del>", "<ins>&lt;s&gt;</ins>", "<del>&lt;u&gt; (box at 1, 2, 3 × 4.5)</del>"):
            assert shown in page
        assert "<i>" not in page
    grid = curator.browser.get(curator.post(f"activity/{change.pk}/explore/")["HX-Redirect"]).text
    assert [f'data-id="{asset_id}"' in grid for asset_id in ids] == [True, False]
    assert "asset.id in (" not in grid


def test_bad_input_is_refused(curator):
    assert curator.get("activity/?asset=x").status_code == 404
    assert curator.get("activity/?author=%00").status_code == 400
    assert REFUSAL_HEADER in curator.post("activity/undo/", direction="sideways")
