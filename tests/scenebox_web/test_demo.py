"""The demo's models have the weakness, and its labels the errors, that a newcomer is meant to find."""

from collections import Counter
from types import SimpleNamespace

import pytest

from curation.accounts.access import Caller
from curation.drives.services import list_sequences
from curation.evaluation import analysis
from curation.indexing.services import start_index
from curation.jobs.models import Problem
from curation.query.services import count_assets
from scenebox.constants import DEFAULT_PROJECT
from scenebox_web.demo import seed_data
from scenebox_web.demo.dataset import add_drive, write_dataset
from tests.support.callers import user
from tests.support.outcomes import run_jobs


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
def test_the_demo_has_two_models_a_weak_slice_label_errors_and_a_drive(project, tmp_path, monkeypatch):
    project.name = DEFAULT_PROJECT
    project.save()
    folder = write_dataset(tmp_path / "source" / "demo")
    assert add_drive(folder) and not add_drive(folder)
    start_index(project, Caller(user(project, is_superuser=True)), str(folder))
    run_jobs()
    assert list(Problem.objects.values_list("path", "reason")) == []
    # No worker watches this database, so waiting runs the jobs.
    monkeypatch.setattr(seed_data, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: run_jobs()))
    seed_data.seed_project(folder)
    run_jobs()

    [drive] = list_sequences(project)
    assert (drive["name"], drive["frames"], len(drive["sensors"])) == ("synthetic-drive", 12, 5)
    assert count_assets(project, "exists(asset.calibration.intrinsics) and frame(object(exists(track_id)))") == 48
    first, second = project.evaluations.order_by("pk")
    assert [(each.run, each.leaked_count) for each in (first, second)] == [(f"synthetic-model-{n}", 0) for n in (1, 2)]
    assert analysis.find_weak_slices(first)[0]["query"] == 'weather = "snow"'
    assert count_assets(project, 'weather = "snow" and not labelled("ground_truth")') > 0
    comparison = analysis.compare(second, first)
    assert comparison["metrics"]["AP"]["low"] > 0
    assert comparison["counts"]["fixed"] > comparison["counts"]["broke"] > 0
    for evaluation in (first, second):
        kinds = Counter(error["kind"] for error in analysis.find_label_errors(evaluation, limit=5))
        assert kinds == {"wrong_class": 2, "missing": 2, "badly_placed": 1}
