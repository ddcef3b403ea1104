import shutil

import numpy as np
import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageFilter

from curation.assets.changes import AssetChange
from curation.assets.writes import write_assets
from curation.enrichment.components import merge_pairs
from curation.enrichment.duplicates import is_grouping_unfinished
from curation.enrichment.grouping import MOST_DIFFERING_BITS, near_groups
from curation.enrichment.keeping import groups_in
from scenebox import InvalidInput, JobFailed, NotFound
from tests.support.images import by_path, picture, reasons, write_image, write_images
from tests.support.media import write_video
from tests.support.queries import add_records

COPIES = {
    "resized": lambda photo, path: photo.resize((photo.width // 3, photo.height // 3)).save(path),
    "recompressed": lambda photo, path: photo.save(path, quality=20),
    "brightened": lambda photo, path: ImageEnhance.Brightness(photo).enhance(1.4).save(path),
}


def facts_by_path(sec):
    return {path: asset["metadata"]["asset"] for path, asset in by_path(sec).items()}


def grouped_paths(sec, query=""):
    paths = {facts["id"]: path for path, facts in facts_by_path(sec).items()}
    return [[paths[id_] for id_ in ids] for ids in sec.duplicate_groups(query)]


def test_planted_copies_of_real_photos_are_grouped_and_no_others(sec, shared_data, tmp_path):
    photos = sorted((shared_data / "coco-subset").glob("*/*.jpg"))
    for photo in photos:
        shutil.copy(photo, tmp_path)
        for how, save in COPIES.items():
            save(Image.open(photo).convert("RGB"), tmp_path / f"{photo.stem}-{how}.jpg")
    sec.index(tmp_path)
    assert sec.enrich().updated == 4 * len(photos) == 304
    groups = grouped_paths(sec)
    assert all(len({path[:12] for path in group}) == 1 for group in groups)
    recall = sum(len(group) - 1 for group in groups if f"{group[0][:12]}.jpg" in group) / (3 * len(photos))
    print(f"Recall of planted copies: {recall:.1%}")
    assert recall >= 0.95

    best = facts_by_path(sec)
    kept = by_path(sec, f'in_set("{sec.keep_best("best")}")')
    assert len(kept) == len({facts.get("duplicate_group", path) for path, facts in best.items()})
    assert not any("resized" in path for path in kept)
    assert sec.count() == 304


def test_measures_are_ordinary_fields_and_tell_pictures_apart(sec, tmp_path):
    sharp = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 80), np.uint8)).resize((320, 240), 0)
    versions = {
        "sharp": sharp,
        "blurred": sharp.filter(ImageFilter.GaussianBlur(3)),
        "dark": sharp.point(lambda v: v // 4),
    }
    versions |= {
        "black": Image.new("L", (9, 9)),
        "white": Image.new("L", (9, 9), 255),
        "dot": Image.new("L", (1, 1), 99),
    }
    for name, image in versions.items():
        image.save(tmp_path / f"{name}.png")
    sec.index(tmp_path)
    assert sec.count("asset.blur > 0") == 0
    assert sec.enrich().problems == []
    facts = facts_by_path(sec)
    assert (facts["white.png"]["brightness"], facts["white.png"]["contrast"]) == (1, 0)
    assert facts["sharp.png"]["brightness"] == pytest.approx(4 * facts["dark.png"]["brightness"], rel=0.02)
    assert facts["sharp.png"]["contrast"] == pytest.approx(4 * facts["dark.png"]["contrast"], rel=0.02)
    assert set(by_path(sec, "asset.blur < 0.4")) == {"sharp.png", "dark.png"}
    assert sum(each["count"] for each in sec.facets(["asset.brightness"])["asset.brightness"]["bins"]) == 6
    assert [sorted(group) for group in grouped_paths(sec)] == [["blurred.png", "dark.png", "sharp.png"]]


def test_every_kind_of_real_image_is_measured_upright(sec, shared_data):
    for folder in ("pngsuite", "format-samples", "exif-orientation"):
        sec.index(shared_data / folder)
    report = sec.enrich()
    assert (report.problems, report.updated) == ([], sec.count('asset.type = "image"'))
    assert max(map(len, sec.duplicate_groups('asset.uri contains "exif-orientation"'))) >= 8


def test_only_what_is_new_or_replaced_is_done_again(sec, tmp_path):
    write_images(tmp_path, 3)
    shutil.copy(tmp_path / "0000.jpg", tmp_path / "copy.jpg")
    shutil.copy(write_video(tmp_path / "a.webm"), tmp_path / "b.webm")
    sec.index(tmp_path)
    assert (sec.enrich('asset.name = "0001.jpg"').updated, sec.enrich().updated, sec.enrich().updated) == (1, 3, 0)
    assert sorted(map(sorted, grouped_paths(sec))) == [["0000.jpg", "copy.jpg"], ["a.webm", "b.webm"]]
    version = sec.commit_set(sec.create_set("all", ""))
    sec.enrich(force=True)
    assert sec.commit_set("all") == version

    write_image(tmp_path / "0000.jpg", seed=1)
    sec.index(tmp_path)
    assert not {"phash", "brightness", "duplicate_group"} & facts_by_path(sec)["0000.jpg"].keys()
    (tmp_path / "gone.jpg").symlink_to("nothing")
    sec.add_assets([{"uri": tmp_path / "gone.jpg"}, {"uri": write_image(tmp_path / "unread.jpg", 7)}], probe=False)
    report = sec.enrich()
    assert (report.updated, report.unchanged, [each["path"][-8:] for each in report.problems]) == (2, 3, ["gone.jpg"])
    assert sorted(map(sorted, grouped_paths(sec))) == [["0000.jpg", "0001.jpg"], ["a.webm", "b.webm"]]
    assert "duplicate_group" not in facts_by_path(sec)["copy.jpg"]


def test_facts_of_a_file_that_was_replaced_meanwhile_are_passed_over(project):
    add_records(project, [(0, {})])
    uri = project.assets.get().uri
    write_assets(project, [AssetChange(uri, properties={"sha256": "new"})])
    write_assets(project, [AssetChange(uri, properties={name: 1}, expected_digest=name) for name in ("old", "new")])
    assert {"old", "new"} & project.assets.get().properties.keys() == {"new"}


def test_the_best_has_labels_or_else_most_pixels_and_can_be_overruled(sec, tmp_path):
    sec.add_source(tmp_path)
    sizes = {"small": (32, 24), "large": (64, 48), "labelled": (40, 30)}
    ids = sec.add_assets({"uri": write_image(tmp_path / f"{name}.png", 0, size)} for name, size in sizes.items())
    [alone] = sec.add_assets([{"uri": write_image(tmp_path / "alone.png", 1)}])
    sec.add_assets([{"uri": tmp_path / "labelled.png", "annotations": [{"label": "a"}]}])
    sec.enrich()
    assert grouped_paths(sec) == [["labelled.png", "large.png", "small.png"]]
    assert sec.assets_in_set(sec.keep_best("a", 'not labelled("ground_truth")')) == [ids[1], alone]
    assert sec.assets_in_set(sec.keep_best("b", keep=ids[:2])) == [*ids[:2], alone]


def test_a_teams_enricher_runs_on_the_worker_and_its_failures_stop_nothing(sec, tmp_path):
    write_image(tmp_path / "small.png")
    write_image(tmp_path / "wide.png", 1, (900, 30))
    sec.index(tmp_path)
    report = sec.enrich(enrichers=["colour", "picky"])
    assert reasons(report) == "The enricher picky failed with RuntimeError: too wide"
    facts = facts_by_path(sec)
    assert facts["small.png"]["colour"]["red"] == np.asarray(picture(0))[..., 0].mean()
    assert list(by_path(sec, "asset.colour.size = 900 and exists(asset.phash)")) == ["wide.png"]
    assert (sec.enrich(enrichers="colour").unchanged, sec.enrich(enrichers="picky").unchanged) == (2, 1)
    for name, error, words in (
        ("color", NotFound, "It has: broken; colour"),
        ("broken", JobFailed, "cannot be loaded"),
        ("os:system", InvalidInput, "cannot be 'os:system'"),
        ("width", InvalidInput, "own names"),
    ):
        with pytest.raises(error, match=words):
            sec.enrich(enrichers=[name])


def test_near_hashes_are_found_among_many_and_a_crowd_costs_no_more():
    random = np.random.default_rng(1)
    bits = random.integers(0, 2, (12_000, 256), np.uint8)
    flips = np.argsort(random.random((12_000, 256)), axis=1)
    bits[1_000:2_000] = bits[:1_000] ^ (flips[:1_000] < MOST_DIFFERING_BITS)
    bits[2_000:3_000] = bits[3_000:4_000] ^ (flips[:1_000] < MOST_DIFFERING_BITS + 1)
    bits[7_000:] = bits[7_000] ^ (flips[7_000:] < 10)
    groups = near_groups(np.packbits(bits, axis=1))
    assert (groups[1_000:2_000] == np.arange(1_000)).mean() > 0.99
    assert np.array_equal(groups[2_000:], np.minimum(np.arange(2_000, 12_000), 7_000))


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=30))
def test_joining_pairs_agrees_with_a_plain_search(pairs):
    expected = list(range(20))
    for first, second in pairs:
        low, high = sorted((expected[first], expected[second]))
        expected = [low if group == high else group for group in expected]
    assert merge_pairs(np.arange(20), *np.array(pairs, int).reshape(-1, 2).T).tolist() == expected


def test_a_chain_is_reviewed_in_pieces_that_are_each_near_their_best(project):
    ids = add_records(project, [(n, {}) for n in range(6)])
    for step, asset in enumerate(project.assets.order_by("pk")):
        facts = {"duplicate_group": "1", "phash": f"{2 ** (20 * step) - 1:064x}"}
        write_assets(project, [AssetChange(asset.uri, properties=facts)])
    assert groups_in(project, "") == [ids[:3], ids[3:]]


def test_a_search_that_has_stopped_counts_as_unfinished_until_a_later_one_succeeds(project):
    found = [is_grouping_unfinished(project)]
    for state in ("cancelled", "succeeded"):
        project.jobs.create(kind="enrich", state=state, done=1, finished_at=timezone.now())
        found.append(is_grouping_unfinished(project))
    assert found == [False, True, False]
