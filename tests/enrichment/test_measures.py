"""The built-in measures and teams' enrichers, and which images a job does again."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter

from curation.assets.changes import AssetChange
from curation.assets.writes import write_assets
from scenebox import InvalidInput, JobFailed, NotFound
from tests.enrichment.helpers import get_grouped_paths, get_properties_by_path
from tests.support.images import by_path, picture, reasons, write_image, write_images
from tests.support.media import write_video
from tests.support.queries import add_records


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
    properties = get_properties_by_path(sec)
    assert (properties["white.png"]["brightness"], properties["white.png"]["contrast"]) == (1, 0)
    assert properties["sharp.png"]["brightness"] == pytest.approx(4 * properties["dark.png"]["brightness"], rel=0.02)
    assert properties["sharp.png"]["contrast"] == pytest.approx(4 * properties["dark.png"]["contrast"], rel=0.02)
    assert set(by_path(sec, "asset.blur < 0.4")) == {"sharp.png", "dark.png"}
    assert sum(each["count"] for each in sec.facets(["asset.brightness"])["asset.brightness"]["bins"]) == 6
    assert [sorted(group) for group in get_grouped_paths(sec)] == [["blurred.png", "dark.png", "sharp.png"]]


@pytest.mark.slow
def test_every_kind_of_real_image_is_measured_upright(sec, shared_data):
    for folder in ("pngsuite", "format-samples", "exif-orientation"):
        sec.index(shared_data / folder)
    report = sec.enrich()
    assert (report.problems, report.updated) == ([], sec.count('asset.type = "image"'))
    assert max(map(len, sec.duplicate_groups('asset.uri contains "exif-orientation"'))) >= 8


@pytest.mark.slow
def test_only_what_is_new_or_replaced_is_done_again(sec, tmp_path):
    write_images(tmp_path, 3)
    shutil.copy(tmp_path / "0000.jpg", tmp_path / "copy.jpg")
    shutil.copy(write_video(tmp_path / "a.webm"), tmp_path / "b.webm")
    sec.index(tmp_path)
    assert (sec.enrich('asset.name = "0001.jpg"').updated, sec.enrich().updated, sec.enrich().updated) == (1, 3, 0)
    assert sorted(map(sorted, get_grouped_paths(sec))) == [["0000.jpg", "copy.jpg"], ["a.webm", "b.webm"]]
    version = sec.commit_set(sec.create_set("all", ""))
    sec.enrich(force=True)
    assert sec.commit_set("all") == version

    write_image(tmp_path / "0000.jpg", seed=1)
    sec.index(tmp_path)
    assert not {"phash", "brightness", "duplicate_group"} & get_properties_by_path(sec)["0000.jpg"].keys()
    (tmp_path / "gone.jpg").symlink_to("nothing")
    sec.add_assets([{"uri": tmp_path / "gone.jpg"}, {"uri": write_image(tmp_path / "unread.jpg", 7)}], probe=False)
    report = sec.enrich()
    assert (report.updated, report.unchanged, [each["path"][-8:] for each in report.problems]) == (2, 3, ["gone.jpg"])
    assert sorted(map(sorted, get_grouped_paths(sec))) == [["0000.jpg", "0001.jpg"], ["a.webm", "b.webm"]]
    assert "duplicate_group" not in get_properties_by_path(sec)["copy.jpg"]


def test_properties_of_a_file_that_was_replaced_meanwhile_are_passed_over(project):
    add_records(project, [(0, {})])
    uri = project.assets.get().uri
    write_assets(project, [AssetChange(uri, properties={"sha256": "new"})])
    write_assets(project, [AssetChange(uri, properties={name: 1}, expected_digest=name) for name in ("old", "new")])
    assert {"old", "new"} & project.assets.get().properties.keys() == {"new"}


@pytest.mark.slow
def test_a_teams_enricher_runs_on_the_worker_and_its_failures_stop_nothing(sec, tmp_path):
    write_image(tmp_path / "small.png")
    write_image(tmp_path / "wide.png", 1, (900, 30))
    sec.index(tmp_path)
    report = sec.enrich(enrichers=["colour", "picky"])
    assert reasons(report) == "The enricher picky failed with RuntimeError: too wide"
    properties = get_properties_by_path(sec)
    assert properties["small.png"]["colour"]["red"] == np.asarray(picture(0))[..., 0].mean()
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
