"""Samples and combinations of sets."""

import pytest

from scenebox import SceneBoxWarning
from tests.splits.helpers import add_drives

pytestmark = pytest.mark.filterwarnings("ignore:.*have not been measured")


@pytest.mark.slow
def test_sets_are_combined_and_sampled(sec, tmp_path):
    ids = add_drives(sec, tmp_path, range(200))
    low, high = sec.create_set("low", "n < 120"), sec.create_set("high", "n >= 100")
    for operation, expected in {"union": ids, "intersection": ids[100:120], "difference": ids[:100]}.items():
        assert sec.assets_in_set(sec.combine_sets(operation, operation, [low, high])) == expected

    first, same, larger, other = (
        set(sec.assets_in_set(sec.sample_set(f"sample {n}", "union", count, seed)))
        for n, (count, seed) in enumerate([(30, 1), (30, 1), (60, 1), (30, 2)])
    )
    assert (len(first), first == same, first < larger, len(first & other) < 15) == (30, True, True, True)
    for count, bears in ((30, 15), (100, 20)):
        balanced = sec.sample_set(f"even {count}", "union", count, balance_by="label")
        assert [sec.count(f'in_set("{balanced}") and object(label = "{name}")') for name in ("bear", "car")] == [
            bears,
            count - bears,
        ]
    with pytest.warns(SceneBoxWarning, match="only 20 assets"):
        sec.sample_set("too many", "intersection", 21)


def test_whole_numbers_are_classes_and_fractions_are_balanced_over_their_range(sec, tmp_path):
    add_drives(
        sec, tmp_path, range(400), lambda n: {"class_id": n % 80 if n < 160 else 0, "speed": (n / 40) ** 3 + 0.5}
    )
    sec.create_set("all", "")
    strata = sec.split_set("all", {"a": 0.5, "b": 0.5}, stratify_by="class_id").strata
    assert [each["counts"] for each in strata[1:]] == [{"a": 1, "b": 1}] * 79
    even = sec.sample_set("even", "all", 100, balance_by="speed")
    assert sec.count(f'in_set("{even}") and speed > 497.2') == 50
