"""What the dialogs accept and refuse."""

import pytest

from curation.splits.forms import parse_ratios


@pytest.mark.parametrize(
    "typed", ["train 80, val 20", "\ufefftrain: 80%; val=20 %", " train\xa080,val\t20,", "train 80,0 / val 20.0"]
)
def test_ratios_read_the_same_however_they_are_typed(typed):
    assert parse_ratios(typed) == {"train": 80, "val": 20}
