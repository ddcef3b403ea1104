"""A release reads the tables that are exported today."""

import pytest

from tests.support.images import write_image


@pytest.mark.long
def test_a_release_reads_todays_parquet_export(release, sec, tmp_path):
    shapes = [{"label": "cup", "bbox": [1, 2, 3, 4], "full": True}, {"label": "mat", "points": [[0, 0], [5, 9]]}]
    sec.add_source(tmp_path)
    ids = sec.add_assets([{"uri": write_image(tmp_path / "a.jpg"), "metadata": {"n": 1}, "annotations": shapes}])
    sec.create_set("all", ids=ids)
    sec.export_set("all", "parquet", file := tmp_path / "table.parquet")
    [asset] = sec.search()
    annotations = [{key: value for key, value in each.items() if key != "id"} for each in asset["annotations"]]
    assert release.run_script("read_export", file) == {"rows": [[{"n": 1}, annotations]], "notes": []}
