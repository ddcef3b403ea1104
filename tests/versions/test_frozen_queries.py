"""Queries about a version answer from its frozen content, whatever has happened since."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from curation.assets.models import Asset, Labels
from curation.assets.services import describe_assets
from curation.query.columnar import versions as cache
from curation.query.facets import get_facets
from curation.query.services import count_assets, find_page
from curation.sets import snapshots
from curation.sets.lookup import find_snapshot_source
from curation.sets.services import create_set
from scenebox import NotFound, QueryError
from tests.support import oracle
from tests.support.images import write_image
from tests.support.pages import add_scenes
from tests.support.queries import add_records, place_in_drives
from tests.versions.helpers import committed


@pytest.fixture
def small_parts(monkeypatch):
    """Make a few dozen assets fill several parts and blocks."""
    monkeypatch.setattr(snapshots, "_ROWS_PER_GROUP", 5)
    monkeypatch.setattr(cache, "_ASSETS_PER_PART", 15)
    monkeypatch.setattr(cache, "_ASSETS_PER_BLOCK", 4)
    monkeypatch.setattr(cache, "_ASSETS_PER_BATCH", 8)


@pytest.fixture
def frozen_assets(transactional_db, project, tmp_path, small_parts):
    """Commit random assets as all@v1, and return them as they were."""
    for number in range(40):
        write_image(tmp_path / "source" / f"{number}.jpg", number)
    ids = add_records(project, enumerate(oracle.random_records(0, 40)))
    place_in_drives(project, {id_: oracle.random_place(random.Random(number)) for number, id_ in enumerate(ids)})
    sources = ["ground_truth", "model", oracle.HIDDEN_SOURCE]
    committed(project, create_set(project, None, "all", ""), label_sources=sources)
    return oracle.with_frames(describe_assets(sorted(ids)))


@pytest.mark.slow
def test_a_version_agrees_with_plain_python_after_edits_and_purges(project, frozen_assets, monkeypatch):
    ids = add_records(project, enumerate(oracle.random_records(1, 50)))
    place_in_drives(project, {id_: {"sequence": "rain", "step": 1} for id_ in ids})
    purged = [asset["id"] for asset in frozen_assets[::3]]
    Labels.objects.filter(asset__in=purged).delete()
    Asset.objects.filter(pk__in=purged)._raw_delete("default")
    project.fields.all().delete()
    monkeypatch.setattr(oracle, "HIDDEN_SOURCE", None)
    fields = st.sampled_from([*oracle.FIELDS, "object.a", "object.label", "object.area", "object.cuboid.volume"])

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(st.just(oracle.EVERYTHING) | oracle.queries | oracle.two_field_queries | oracle.frame_queries, fields)
    def check(query, field):
        expected = [asset | {"id": int(asset["id"])} for asset in frozen_assets if query.test(asset)]
        page = find_page(project, query.text, 100, field, describe=True, version="all@v1")
        by_id = {asset["id"]: asset for asset in expected}
        in_order = oracle.sort_items([oracle.only_picked(asset, query) for asset in expected], field)
        assert [found | {"id": int(found["id"])} for found in page.results] == [by_id[each["id"]] for each in in_order]
        oracle.check_facet(get_facets(project, [field], query.text, 50, version="all@v1")[field], expected, field, 50)

    check()


@pytest.mark.slow
def test_the_cache_is_built_once_in_steps_and_is_repaired_and_bounded(project, frozen_assets, monkeypatch, settings):
    source = find_snapshot_source(project, "all@v1")
    folder = settings.SCENEBOX_CACHE_DIR / "versions" / f"{project.pk}-{source.digest}"
    starts = []
    counting = replace(source, read_from=lambda start: starts.append(start) or source.read_from(start))
    monkeypatch.setattr(cache, "_version_lookup", cache._version_lookup._replace(find=lambda *_: counting))

    with monkeypatch.context() as hurried:
        hurried.setattr("curation.query.columnar.building._BUILD_SECONDS", 0)
        with pytest.raises(cache.VersionNotReady, match="38% done"):
            count_assets(project, "", version="all@v1")
    barrier = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: (barrier.wait(), cache.open_version(project, "all@v1")), range(3)))
    assert starts == [0, 15, 30]

    for pattern in ("15.documents", "*.segment"):
        path = next(folder.glob(pattern))  # The first repair gives a segment a new name.
        path.chmod(0o600)
        content = path.read_bytes()
        middle = len(content) // 8
        path.write_bytes(content[:middle] + bytes(5 * middle) + content[6 * middle :])
        assert find_page(project, "exists(a) or not exists(a)", 99, "asset.name", describe=True, version="all@v1").ids
        assert find_page(project, "", 99, describe=True, version="all@v1").results == frozen_assets
    assert (len(starts), len(list(folder.iterdir()))) == (5, 6)

    settings.SCENEBOX_VERSION_CACHE_MB = 0
    cache.clean_version_cache()
    assert folder.exists()
    os.utime(folder, (0, 0))
    cache.clean_version_cache()
    assert not folder.exists()
    assert count_assets(project, "", version="all@v1") == 40
    cache.remove_snapshot_files(project.pk, source.digest)
    assert not folder.exists()


@pytest.mark.slow
def test_every_call_takes_a_version(sec, tmp_path, small_parts, monkeypatch):
    monkeypatch.setattr(
        "curation.query.columnar.building._BUILD_SECONDS", 0
    )  # The client has to ask again for each part.
    ids = add_scenes(sec, tmp_path, 18)
    sec.add_predictions("model", {ids[0]: [{"label": "kite", "confidence": 0.5}]})
    version = sec.commit_set(sec.create_set("all", ""), label_sources=["ground_truth", "model"])

    def ask(**options):
        return [
            sec.count('object(label = "bear")', **options),
            list(sec.search("speed > 3", sort="-speed", **options)),
            list(sec.search_objects('object(pose = "standing")', **options)),
            sec.facets(["weather", "object.pose"], "speed > 0", **options),
            sec.histogram("speed", **options),
            sec.breakdown("weather", "object.label", "speed > 0", **options),
        ]

    before = ask()
    edit = {"metadata": {"speed": 99, "later": 1}, "annotations": [], "label_sources": ["ground_truth"]}
    sec.add_assets({"uri": tmp_path / f"{number:04}.jpg", **edit} for number in range(9))
    sec.create_set("fast", "speed = 99", live=True)
    sec.create_set("few", ids=ids[8:10])
    sec.delete_assets(ids=ids[-3:])

    assert ask(version=version) == before != ask()
    queries = ['object(label = "kite")', "later = 1", 'in_set("fast")', 'not in_set("few")', f'in_set("{version}")']
    assert [sec.count(query, version=version) for query in queries] == [1, 0, 9, 16, 18]
    assert list(sec.search(version=sec.commit_set(sec.create_set("empty")))) == []
    with pytest.raises(QueryError, match="Did you mean speed"):
        sec.count("sped > 1", version=version)
    for wrong in ("all", "all@v2", "other@v1"):
        with pytest.raises(NotFound):
            sec.count(version=wrong)
