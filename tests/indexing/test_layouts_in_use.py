"""The pattern of sensors reaches indexing from every entrance, and drives work with undo, uploads and deletion."""

import pytest

from scenebox_web.cli import client
from scenebox_web.cli.main import build_parser
from tests.support.drives import get_drive, write_kitti
from tests.support.images import write_image, write_text

PATTERN = "{sequence}/{sensor}/{step}.*"


def count_frames(sec):
    return {sequence["name"]: sequence["frames"] for sequence in sec.sequences()}


@pytest.mark.slow
def test_the_client_the_command_uploads_and_schedules_take_the_pattern(sec, tmp_path, monkeypatch):
    for seed, key in enumerate(["here/a/front/1.jpg", "here/a/front/2.jpg", "sent/b/front/1.jpg"]):
        write_image(tmp_path / key, seed)
    assert sec.index(tmp_path / "here", sensors=PATTERN).problems == []
    assert sec.add_files(tmp_path / "sent", sensors=PATTERN).problems == []
    write_image(tmp_path / "sent/b/front/2.jpg", 9)
    sec.add_files(tmp_path / "sent")
    monkeypatch.setattr(client, "create_client", lambda options: sec)
    one_drive = write_image(tmp_path / "c/front/1.jpg", 10).parent.parent
    assert client.index(build_parser().parse_args(["index", str(one_drive), "--sensors", PATTERN, "--strict"])) == 0
    assert count_frames(sec) == {"a": 2, "b": 2, "c": 1}
    sec.schedule_index(tmp_path / "here", minutes=60, sensors=PATTERN)
    assert sec.schedules()[0]["sensors"] == PATTERN
    sec.unschedule_index(tmp_path / "here")


@pytest.mark.long
def test_kitti_with_undo_imports_and_a_deleted_source(sec, tmp_path):
    source = write_kitti(tmp_path / "kitti", get_drive(steps=3, cameras=1))
    sec.index(source)
    sec.undo(next(sec.history())["id"])
    undoing = next(sec.history())
    assert (sec.index(source).added, count_frames(sec)) == (0, {})
    sec.undo(undoing["id"])
    assert (len(count_frames(sec)), sec.count('object(type = "cuboid")')) == (3, 3)

    results = write_text(
        tmp_path / "out/image_2/000001.txt", "Car -1 -1 -10 1 2 9 8 -1 -1 -1 -1000 -1000 -1000 -10 0.5"
    )
    report = sec.import_annotations(results.parent.parent, "kitti", "model", kind="predictions")
    assert (report.annotations, report.problems) == (1, [])

    sec.delete_source(source)
    assert (sec.index(source).added, min(count_frames(sec))) == (6, "training/000000")
