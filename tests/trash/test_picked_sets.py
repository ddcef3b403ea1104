"""The hidden sets of picked assets go once they are old, unless something saved names them."""

from datetime import timedelta

import numpy as np
import pytest
from django.apps import apps
from django.utils import timezone

from curation.jobs.registry import PERIODIC_TASKS
from curation.query.services import count_assets
from curation.sets.lookup import members_query
from curation.sets.members import get_or_create_picked_set
from curation.sets.models import SetMember
from curation.sets.services import create_set, delete_set
from curation.trash import picked_sets
from scenebox.errors import QueryError
from tests.support.callers import signed_in, user
from tests.support.outcomes import add_scenes, evaluate


def test_only_old_sets_that_nothing_names_are_removed_and_their_addresses_say_so(project, monkeypatch):
    monkeypatch.setattr(picked_sets, "_SECONDS_PER_RUN", 60)
    seen = {"annotations": [{"label": "car", "bbox": [0, 0, 9, 9]}], "label_sources": ["old"]}
    ids = add_scenes(project, [seen] * 8 + [{"annotations": seen["annotations"]}])

    def pick(number):
        return members_query(get_or_create_picked_set(project, np.array([ids[number]])))

    def age(days):
        project.sets.update(created_at=timezone.now() - timedelta(days=days))

    def remove():
        picked_sets.remove_unused_picked_sets()
        return {members_query(each) for each in project.sets.filter(hidden=True)}

    unused, again, *saved = map(pick, range(8))
    create_set(project, None, "live", saved[0], live=True)
    delete_set(create_set(project, None, "trashed", saved[1], live=True))
    project.dashboards.create(name="board", query=saved[2])
    project.jobs.create(kind="leak_report", state="succeeded", result={"leaking": [{"query": saved[3]}]})
    project.saved_views.create(name="view", query=saved[4])
    project.sets.create(name="derived", slug="derived", origin_query=saved[5])
    evaluation = evaluate(project, "old")
    saved.append(evaluation.notes[0]["query"])
    age(29)
    assert remove() == {unused, again, *saved}
    age(31)
    pick(1)
    assert remove() == {again, *saved}
    assert SetMember.objects.filter(asset=ids[0]).count() == 1

    with pytest.raises(QueryError, match="Unless it is saved, a selection is kept for 30 days"):
        count_assets(project, unused)
    assert "kept for 30 days" in signed_in(user(project, "viewer")).get("/projects/local/", {"q": unused}).text
    assert count_assets(project, pick(0)) == 1
    project.dashboards.all().delete()
    evaluation.delete()
    age(31)
    assert remove() == {saved[0], saved[1], *saved[3:6]}


def test_the_removal_is_periodic_and_searches_fields_that_exist():
    assert picked_sets.remove_unused_picked_sets in PERIODIC_TASKS
    for label, names in picked_sets._OTHER_FIELDS.items():
        assert {field.name for field in apps.get_model(label)._meta.concrete_fields} >= set(names)
