"""Tests which assets are sent, and the links by which the vendor fetches them."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from scenebox import Conflict, InvalidInput, NotFound, SceneBoxWarning
from tests.support.images import write_image
from tests.support.media import write_video
from tests.support.rounds import CAR, get_states, send_cars, set_up_cars
from tests.support.vendors.base import download


@pytest.mark.slow
def test_assets_that_are_out_or_wait_for_review_are_left_out_with_a_warning(sec, segments, tmp_path):
    out, waiting, accepted, free = set_up_cars(sec, segments, tmp_path, 4)
    first = sec.send_for_labeling(sec.create_set("some", ids=[out, waiting, accepted]), "vendor", "cars")
    for asset_id in (waiting, accepted):
        segments.submit(asset_id, [CAR])
    first.poll().accept([accepted])
    sec.add_assets_to_set("all", ids=sec.add_assets([{"uri": write_video(tmp_path / "a.webm")}]))
    with pytest.warns(SceneBoxWarning) as caught:
        assert set(get_states(sec.send_for_labeling("all", "vendor", "cars"))) == {accepted, free}
    assert [(str(each.message), each.filename) for each in caught] == [
        ("2 assets are left out: already out, or waiting for review, in round 1.", __file__),
        ("1 asset is left out: only images can be sent.", __file__),
    ]
    with pytest.raises(Conflict, match=r"nothing to send.* in rounds 1, 2"):
        send_cars(sec)


def test_two_sends_at_once_do_not_both_pay(sec, segments, tmp_path):
    ids = set_up_cars(sec, segments, tmp_path, 5)
    with ThreadPoolExecutor() as pool, warnings.catch_warnings(action="ignore"):
        errors = [sent.exception() for sent in [pool.submit(send_cars, sec) for _ in range(4)]]
    assert sorted(type(error).__name__ for error in errors) == ["Conflict"] * 3 + ["NoneType"]
    assert sorted(segments.asset_ids()) == sorted(ids)


def test_a_version_sends_the_members_that_it_had(sec, segments, tmp_path):
    ids = set_up_cars(sec, segments, tmp_path, 2)
    version = sec.commit_set("all")
    sec.remove_assets_from_set("all", ids=ids[:1])
    assert list(get_states(sec.send_for_labeling(version, "vendor", "cars"))) == ids


@pytest.mark.slow
def test_files_that_are_gone_changed_or_too_large_are_not_paid_for(sec, segments, tmp_path):
    *_, fine = set_up_cars(sec, segments, tmp_path, 3)
    (tmp_path / "0000.jpg").unlink()
    write_image(tmp_path / "0001.jpg", seed=99)
    sec.add_assets_to_set("all", ids=sec.add_assets([{"uri": write_image(tmp_path / "wide.jpg", size=(9_000, 8))}]))
    with pytest.warns(SceneBoxWarning, match="0000.jpg"):
        round_ = send_cars(sec)
    assert segments.asset_ids() == [fine]
    _, changed, large = (item["note"] for item in round_.items("unsent"))
    assert "changed since it was indexed" in changed
    assert "more than 8,192 pixels" in large


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"set_id": "nothing"}, NotFound, "nothing"),
        ({"account": "Vendor"}, NotFound, "It has: vendor"),
        ({"schema": "a\0"}, InvalidInput, "Null"),
        ({"prelabels": "modle"}, NotFound, "no label source 'modle'"),
        ({"target": " "}, InvalidInput, "target"),
        ({"target": "round-1"}, InvalidInput, "a round's own results"),
    ],
)
def test_a_wrong_choice_is_refused_and_starts_nothing(sec, segments, tmp_path, change, error, words):
    set_up_cars(sec, segments, tmp_path, 1)
    send_cars(sec).cancel(force=True)
    with pytest.raises(error, match=words):
        sec.send_for_labeling(**{"set_id": "all", "account": "vendor", "schema": "cars"} | change)
    assert len(sec.labeling_rounds()) == 1


def test_a_rounds_label_source_is_never_one_that_exists(sec, segments, tmp_path):
    set_up_cars(sec, segments, tmp_path, 1, [{"label": "old", "source": "round-1"}])
    assert send_cars(sec).label_source == "round-1-2"


def test_a_link_serves_one_image_for_as_long_as_the_round_lasts(sec, segments, tmp_path):
    one, other = set_up_cars(sec, segments, tmp_path, 2)
    round_ = send_cars(sec)
    link = segments.link(one)
    answer = urllib3.request("GET", link)
    assert (answer.data, answer.headers["Access-Control-Allow-Origin"]) == ((tmp_path / "0000.jpg").read_bytes(), "*")
    assert urllib3.request("GET", link, headers={"If-None-Match": answer.headers["ETag"]}).status == 304
    assert link.endswith(f"/{one}.jpg")
    assert [download(link.replace(f"{one}.jpg", end))[0] for end in (f"{other}.jpg", f"{one}.masks.png")] == [403, 404]

    for revoked, status in ((True, 403), (False, 200)):
        round_.revoke_links(revoked)
        assert download(link)[0] == status
    write_image(tmp_path / "0001.jpg", seed=99)
    status, text = download(segments.link(other))
    assert (status >= 400, b"has changed" in text, b"0001" in text) == (True, True, False)

    for asset_id in (one, other):
        segments.submit(asset_id, [])
    round_.poll()
    assert download(link)[0] == 200
    round_.accept()
    assert (round_.state, download(link)[0]) == ("done", 403)
