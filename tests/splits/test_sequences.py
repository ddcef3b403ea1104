"""Splits and leak reports keep the sequences of drives together."""

import pytest

from curation.sets.services import create_set
from curation.splits.services import start_leak_report, start_split
from scenebox import SceneBoxWarning
from tests.support.callers import signed_in, user
from tests.support.images import write_image
from tests.support.outcomes import run_jobs
from tests.support.queries import add_records, place_in_drives

RATIOS = {"train": 0.8, "val": 0.2}


def add_sequences(project, numbers):
    """Add assets in frames of two and sequences of ten, and return their ids."""
    ids = add_records(project, [(number, {}) for number in numbers])
    places = [{"sequence": f"drive-{n // 10}", "sensor": "ab"[n % 2], "step": n % 10 // 2} for n in numbers]
    place_in_drives(project, dict(zip(ids, places, strict=True)))
    return ids


@pytest.fixture
def run(project):
    """Return a function that runs a job on the live set "all", and returns the job."""
    create_set(project, None, "all", "", live=True)

    def run_job(start, *arguments, **options):
        job = start(project, None, *arguments, **options)
        run_jobs()
        job.refresh_from_db()
        return job

    return run_job


def read_parts(project, job):
    sets = {part["name"]: project.sets.get(slug=part["set"]) for part in job.result["parts"]}
    return {id_: name for name, each in sets.items() for id_ in each.members.values_list("asset_id", flat=True)}


def count_leaks(job):
    return {cause["field"]: cause["count"] for cause in job.result["causes"] if cause["count"]}


def test_a_sequence_stays_on_one_side_also_as_it_grows(project, run):
    ids = add_sequences(project, [number for number in range(100) if number % 10 < 8])
    add_records(project, [(number, {}) for number in range(100, 110)])
    first = run(start_split, "all", RATIOS)
    before = read_parts(project, first)
    assert (first.result["groups"], first.result["sequences"]) == (20, 10)
    assert not [warning for warning in first.result["warnings"] if "sequence" in warning]
    later = add_sequences(project, range(8, 100, 10))
    after = read_parts(project, run(start_split, "all", RATIOS))
    assert after == before | {id_: before[ids[8 * sequence]] for sequence, id_ in enumerate(later)}
    assert count_leaks(run(start_leak_report, "all-train", "all-val")) == {}


def test_too_few_sequences_are_named_and_without_them_only_frames_stay_whole(project, run):
    ids = add_sequences(project, range(10))
    assert "has 1 sequence, which is too few for 2 parts" in " ".join(
        run(start_split, "all", RATIOS).result["warnings"]
    )
    parts = read_parts(project, run(start_split, "all", RATIOS, by_sequence=False))
    assert sorted((parts[a], parts[b]) for a, b in zip(ids[::2], ids[1::2], strict=True)) == [
        *[("train", "train")] * 4,
        ("val", "val"),
    ]
    assert count_leaks(run(start_leak_report, "all-train-2", "all-val-2")) == {"asset.sequence": 2}
    assert count_leaks(run(start_leak_report, "all-train-2", "all-val-2", by_sequence=False)) == {}


def test_an_earlier_split_is_not_emptied_when_its_assets_turn_out_to_be_one_sequence(project, run):
    add_records(project, enumerate([{}] * 10))
    first = run(start_split, "all", RATIOS)
    before = read_parts(project, first)
    assert len(run(start_leak_report, "all-train", "all-val").result["causes"]) == 3
    add_sequences(project, range(10))
    assert "would leave val empty" in str(run(start_split, "all", RATIOS).error)
    assert read_parts(project, first) == before


def test_without_sequences_a_seed_divides_a_videos_frames_as_it_divides_loose_pictures(project, run):
    ids = add_records(project, enumerate([{}] * 30))
    before = read_parts(project, run(start_split, "all", RATIOS, seed=7))
    place_in_drives(project, {id_: {"sequence": "video", "step": step} for step, id_ in enumerate(ids)})
    assert read_parts(project, run(start_split, "all", RATIOS, seed=7, by_sequence=False)) == before


def test_sequences_that_duplicates_join_move_like_other_groups_and_the_warning_says_why(project, run):
    ids = add_sequences(project, range(20))
    assert set(read_parts(project, run(start_split, "all", RATIOS)).values()) == {"train", "val"}
    place_in_drives(project, {id_: {"duplicate_group": ids[0]} for id_ in (ids[0], ids[10])})
    result = run(start_split, "all", RATIOS).result
    assert result["moved"] == 10
    assert "2 sequences, which duplicates or shared values join into 1 group" in " ".join(result["warnings"])


@pytest.mark.parametrize(("sent", "expected"), [([], True), (["false", "true"], True), (["false"], False)])
def test_the_dialogs_checkbox(project, run, sent, expected):
    add_sequences(project, range(2))
    client = signed_in(user(project, is_superuser=True))
    client.post("/projects/local/sets/all/leaks/", {"other": "all", "by_sequence": sent})
    client.post("/projects/local/sets/all/split/", {"ratios": "80/20", "by_sequence": sent})
    run_jobs()
    leaks, split = project.jobs.order_by("pk")
    assert leaks.params["by_sequence"] is split.params["options"].get("by_sequence", True) is expected
    dialog = client.get("/projects/local/sets/all/tools/split/").text
    assert ('value="true" checked' in dialog) is expected


@pytest.mark.filterwarnings("ignore:.*have not been measured")
def test_the_client_on_an_indexed_drive(sec, tmp_path):
    for number in range(20):
        write_image(
            tmp_path / f"run-{number // 10}" / ("front", "rear")[number % 2] / f"{number % 10 // 2}.jpg", number
        )
    sec.index(tmp_path, sensors="{sequence}/{sensor}/{step}.*", set_id="all")
    assert [(each["name"], each["frames"], each["assets"]) for each in sec.sequences()] == [
        ("run-0", 5, 10),
        ("run-1", 5, 10),
    ]
    [rear] = sec.search('asset.path = "run-1/rear/3.jpg"')
    assert sec.frame(rear["id"]) == {"front": next(sec.search('asset.path = "run-1/front/3.jpg"')), "rear": rear}
    with pytest.warns(SceneBoxWarning) as caught:
        assert sec.split_set("all", RATIOS).counts == {"train": 10, "val": 10}
    assert any("the set has 2 sequences" in str(each.message) for each in caught)
    split = sec.split_set("all", RATIOS, by_sequence=False)
    assert sec.leak_report(split["train"], split["val"]).counts["asset.sequence"] == split.counts["val"] == 4
    assert sec.leak_report(split["train"], split["val"], by_sequence=False).ok
