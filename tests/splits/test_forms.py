"""What the dialogs accept and refuse."""

import pytest

from curation.sets.services import create_set
from curation.splits.forms import parse_ratios
from tests.support.callers import signed_in, user
from tests.support.queries import add_records


@pytest.mark.parametrize(
    "typed",
    [
        "80/20",
        " 80 % / 20 % ",
        "80:20",
        "80 20",
        "80,20",
        "80, 20",
        "80-20",
        "80,0/20,0",
        "train 80, val 20",
        "\ufefftrain: 80%; val=20 %",
        " train\xa080,val\t20,",
        "train 80,0 / val 20.0",
    ],
)
def test_ratios_read_the_same_however_they_are_typed(typed):
    assert parse_ratios(typed) == {"train": 80, "val": 20}


def test_a_third_bare_share_is_for_testing_and_numbers_can_be_names():
    assert parse_ratios("0,7/0.15/.15") == {"train": 0.7, "val": 0.15, "test": 0.15}
    assert parse_ratios("2023 80, 2024 20") == {"2023": 80, "2024": 20}


@pytest.fixture
def post(project):
    """Post to a page of the set "all" as htmx does."""
    owner = user(project, is_superuser=True)
    add_records(project, [(0, {"metadata": {"drive": 1}})])
    create_set(project, owner, "all", "")
    client = signed_in(owner)
    return lambda path, data: client.post(f"/projects/local/sets/all/{path}/", data, headers={"HX-Request": "true"})


@pytest.mark.parametrize(
    ("path", "data", "message"),
    [
        ("split", {"ratios": "train 80, val 20", "seed": "1.5"}, "Seed: A valid integer is required."),
        ("split", {"ratios": "train 80, train 20"}, "Give each part once"),
        ("split", {"ratios": "80"}, "as in “80/20”"),
        ("split", {"ratios": "80/30"}, "add up to 110"),
        ("split", {"ratios": "25/25/25/25"}, "give each a name"),
        ("leaks", {"other": "all", "group_by": ["drive"] * 11}, "no more than 10 elements"),
        ("sample", {"name": "few", "count": "ten"}, "How many: A valid integer is required."),
        ("combine", {"name": "both", "other": "all", "operation": "sum"}, "is not a valid choice"),
    ],
)
def test_a_bad_value_is_refused_and_starts_nothing(project, post, path, data, message):
    assert message in post(path, data).text
    assert (project.jobs.count(), project.sets.count()) == (0, 1)


def test_blank_options_take_the_defaults_of_the_api(project, post):
    post("split", {"ratios": "80/20", "group_by": "", "stratify_by": "", "seed": " "})
    assert project.jobs.get().params["options"] == {
        "ratios": {"train": 0.8, "val": 0.2},
        "group_by": [],
        "stratify_by": None,
        "seed": 0,
        "label_source": "ground_truth",
    }
