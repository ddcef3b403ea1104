"""A seed must give the same split and sample in every release. The expected values come from the first one."""

import numpy as np
import pytest

from curation.query.field_values import FieldValues
from curation.splits.assignment import UNASSIGNED, AssetTable, assign_parts
from curation.splits.hash_keys import compute_hash_keys
from curation.splits.sampling import pick_balanced_rows, shuffle_rows
from tests.splits.helpers import add_drives

ROWS = np.arange(60)
STRATA = ROWS % 7 % 3


def assign_new_assets(ids, seed, group_size, strata):
    """Return each asset's part as a digit: 0 for a fifth, 1 for the training part, and 2 for a tenth."""
    groups = ROWS // group_size * group_size
    assets = AssetTable(groups, np.full(60, UNASSIGNED), np.ones(60, bool), compute_hash_keys(ids, seed), ROWS, strata)
    return "".join(map(str, assign_parts(assets, [0.2, 0.7, 0.1], [False, True, False])))


@pytest.mark.parametrize(
    ("seed", "first_key", "parts", "balanced_rows"),
    [
        (
            0,
            0.0516626121059397,
            "221111111111111111001111001111001111111100221111111100221100",
            [59, 36, 40, 25, 32, 0, 19, 37],
        ),
        (
            -7,
            0.18690811203617108,
            "000022110011112211111111110011111100111122111111111100111111",
            [19, 58, 18, 7, 55, 54, 25, 39],
        ),
    ],
)
def test_a_seed_gives_what_it_gave_in_the_first_release(seed, first_key, parts, balanced_rows):
    ids = ROWS + 1
    assert compute_hash_keys(ids, seed)[0] == first_key
    assert assign_new_assets(ids, seed, 2, STRATA) == parts
    column = FieldValues(ROWS, STRATA, ["a", "b", "c"])
    assert pick_balanced_rows(column, shuffle_rows(ids, seed), 8).tolist() == balanced_rows


@pytest.mark.filterwarnings("ignore:.*have not been measured")
def test_the_jobs_apply_that_arithmetic_to_the_ids_and_the_sorted_names_of_the_parts(sec, tmp_path):
    added = add_drives(sec, tmp_path, range(60), lambda n: {"drive": n // 2, "kind": int(STRATA[n])})
    ids = np.array(added, np.int64)
    sec.create_set("all", "")
    split = sec.split_set("all", {"val": 0.1, "train": 0.7, "test": 0.2}, "drive", "kind", seed=-7)
    names = ["test", "train", "val"]
    parts = {id_: str(names.index(name)) for name in names for id_ in sec.assets_in_set(split[name])}
    assert "".join(parts[id_] for id_ in added) == assign_new_assets(ids, -7, 2, STRATA)
    sampled = sec.assets_in_set(sec.sample_set("few", "all", 8, seed=-7))
    assert sampled == [added[row] for row in sorted(shuffle_rows(ids, -7)[:8])]
