"""Finding duplicates, and keeping the best of each group."""

import shutil

import numpy as np
import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from curation.assets.changes import AssetChange
from curation.assets.writes import write_assets
from curation.enrichment.components import merge_pairs
from curation.enrichment.deduplicate import list_duplicate_groups
from curation.enrichment.duplicates import MAX_HAMMING_DISTANCE, group_near_hashes, is_grouping_unfinished
from tests.enrichment.helpers import get_grouped_paths, get_properties_by_path
from tests.support.images import by_path, write_image
from tests.support.queries import add_records

COPY_MAKERS = {
    "resized": lambda photo, path: photo.resize((photo.width // 3, photo.height // 3)).save(path),
    "recompressed": lambda photo, path: photo.save(path, quality=20),
    "brightened": lambda photo, path: ImageEnhance.Brightness(photo).enhance(1.4).save(path),
}


@pytest.mark.slow
def test_planted_copies_of_real_photos_are_grouped_and_no_others(sec, shared_data, tmp_path):
    photos = sorted((shared_data / "coco-subset").glob("*/*.jpg"))
    for photo in photos:
        shutil.copy(photo, tmp_path)
        for how, save in COPY_MAKERS.items():
            save(Image.open(photo).convert("RGB"), tmp_path / f"{photo.stem}-{how}.jpg")
    sec.index(tmp_path)
    assert sec.enrich().updated == 4 * len(photos) == 304
    groups = get_grouped_paths(sec)
    assert all(len({path[:12] for path in group}) == 1 for group in groups)
    recall = sum(len(group) - 1 for group in groups if f"{group[0][:12]}.jpg" in group) / (3 * len(photos))
    print(f"Recall of planted copies: {recall:.1%}")
    assert recall >= 0.95

    best = get_properties_by_path(sec)
    kept = by_path(sec, f'in_set("{sec.keep_best("best")}")')
    assert len(kept) == len({properties.get("duplicate_group", path) for path, properties in best.items()})
    assert not any("resized" in path for path in kept)
    assert sec.count() == 304


def test_the_best_has_labels_or_else_most_pixels_and_can_be_overruled(sec, tmp_path):
    sec.add_source(tmp_path)
    sizes = {"small": (32, 24), "large": (64, 48), "labelled": (40, 30)}
    ids = sec.add_assets({"uri": write_image(tmp_path / f"{name}.png", 0, size)} for name, size in sizes.items())
    [alone] = sec.add_assets([{"uri": write_image(tmp_path / "alone.png", 1)}])
    sec.add_assets([{"uri": tmp_path / "labelled.png", "annotations": [{"label": "a"}]}])
    sec.enrich()
    assert get_grouped_paths(sec) == [["labelled.png", "large.png", "small.png"]]
    assert sec.assets_in_set(sec.keep_best("a", 'not labelled("ground_truth")')) == [ids[1], alone]
    assert sec.assets_in_set(sec.keep_best("b", keep=ids[:2])) == [*ids[:2], alone]


def test_near_hashes_are_found_among_many_and_a_crowd_costs_no_more():
    random = np.random.default_rng(1)
    bits = random.integers(0, 2, (12_000, 256), np.uint8)
    flips = np.argsort(random.random((12_000, 256)), axis=1)
    bits[1_000:2_000] = bits[:1_000] ^ (flips[:1_000] < MAX_HAMMING_DISTANCE)
    bits[2_000:3_000] = bits[3_000:4_000] ^ (flips[:1_000] < MAX_HAMMING_DISTANCE + 1)
    bits[7_000:] = bits[7_000] ^ (flips[7_000:] < 10)
    groups = group_near_hashes(np.packbits(bits, axis=1))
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
        properties = {"duplicate_group": "1", "phash": f"{2 ** (20 * step) - 1:064x}"}
        write_assets(project, [AssetChange(asset.uri, properties=properties)])
    assert list_duplicate_groups(project, "") == [ids[:3], ids[3:]]


def test_a_search_that_has_stopped_counts_as_unfinished_until_a_later_one_succeeds(project):
    found = [is_grouping_unfinished(project)]
    for state in ("cancelled", "succeeded"):
        project.jobs.create(kind="enrich", state=state, done=1, finished_at=timezone.now())
        found.append(is_grouping_unfinished(project))
    assert found == [False, True, False]
