"""The two files of an evaluation, as their first format has them, still answer queries and give their figures.

They hold four synthetic images with a cat and a dog. At night, which is every second one, the model misses the dog.
"""

import hashlib
import io
from pathlib import Path

import pytest

from curation.assets.store import open_store
from curation.evaluation import analysis, files, frozen

FOLDER = Path(__file__).with_name("evaluation-1")


def test_the_stored_files_of_an_evaluation_are_sliced_and_read(project):
    digests = {}
    for name, get_key in (("assets.parquet", files.get_assets_key), ("result.npz", files.get_result_key)):
        content = (FOLDER / name).read_bytes()
        digests[f"{Path(name).stem}_digest"] = digest = hashlib.sha256(content).hexdigest()
        open_store().write(get_key(project.pk, digest), io.BytesIO(content))
    counts = {"asset_count": 4, "label_count": 8, "prediction_count": 6}
    evaluation = project.evaluations.create(name="old", task="detection", predictions="old", **counts, **digests)

    groups = analysis.get_by_field(evaluation, "light")["groups"]
    assert {group["value"]: group["metrics"]["AP"] for group in groups} == pytest.approx({"day": 1, "night": 0.5})
    [first, _] = frozen.select_ids(evaluation, 'not object(source = "old" and label = "dog")').tolist()
    [asset] = frozen.read_assets(evaluation, [first])
    assert asset["metadata"]["light"] == "night"
    assert [(each["source"], each["label"]) for each in asset["annotations"]] == [
        ("ground_truth", "cat"),
        ("ground_truth", "dog"),
        ("old", "cat"),
    ]
