"""The cache's files: what is loaded, and what happens when they are lost, damaged or of another database."""

import os
import random
import shutil

import psutil
import pytest
from django.db import transaction

from curation.query.columnar import compaction
from curation.query.columnar.compaction import refresh_cache
from curation.query.columnar.files import get_project_folder
from curation.query.columnar.state import get_fresh_state
from curation.query.facets import get_facets
from curation.query.services import count_assets, find_page
from curation.sets.services import create_set
from tests.support import oracle
from tests.support.queries import add_records, list_matches, only_cache, only_sql


def make_records(count, **constant):
    return [(n, {"metadata": {"n": n, **constant}}) for n in range(count)]


@pytest.mark.slow
def test_thousands_of_sparse_keys_cost_only_the_columns_in_use(project):
    ids = add_records(project, [(n, {"metadata": {f"key_{n}": n, "nested": {f"k{n}": [n]}}}) for n in range(3_000)])
    refresh_cache(project.pk)
    with only_cache():
        assert list_matches(project, "key_7 = 7 or nested.k2999 > 0") == [ids[7], ids[2_999]]
        assert get_facets(project, ["key_5"], "", 10)["key_5"]["missing"] == 2_999
    [layer] = get_fresh_state(project.pk).layers
    assert sorted(layer.segment._columns) == ["metadata key_5", "metadata key_7", "metadata nested.k2999"]
    assert layer.segment.file.path.stat().st_size < 3_000 * 2 * 2_000  # A dense column would have 3,000 bytes.


def test_columns_are_views_of_the_mapped_file(project):
    add_records(project, make_records(100))
    refresh_cache(project.pk)
    [layer] = get_fresh_state(project.pk).layers
    address = layer.segment.get_column("metadata n").cells.codes.ctypes.data
    maps = [
        entry for entry in psutil.Process().memory_maps(grouped=False) if entry.path == str(layer.segment.file.path)
    ]
    assert any(int(low, 16) <= address < int(high, 16) for low, high in (entry.addr.split("-") for entry in maps))


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["delete", "empty", "halve", "flip", "swap"])
def test_no_damage_to_any_file_changes_an_answer(project, damage):
    add_records(project, enumerate(oracle.random_records(0, 40)))
    create_set(project, None, "some", "exists(a)")
    rng, folder = random.Random(0), get_project_folder(project.pk)

    def ask():
        query = 'in_set("some") or object(label = "z")'
        return get_facets(project, ["a", "b", "object.a"], query, 50), list_matches(project, query, "-nested.a")

    with only_sql():
        expected = ask()
    for turn in range(30 if damage == "flip" else 3):
        refresh_cache(project.pk)
        with only_cache():
            assert ask() == expected
        files = sorted((path for path in folder.rglob("*") if path.is_file()), key=lambda path: len(path.name))
        path = files[turn % 3]  # The three files are the state, the set's members and the segment.
        content = bytearray(path.read_bytes())
        content[rng.randrange(len(content))] ^= 1
        path.unlink()
        if damage != "delete":
            other = files[turn % 3 - 1].read_bytes()
            damaged = {"empty": b"", "halve": content[: len(content) // 2], "flip": content, "swap": other}
            path.write_bytes(damaged[damage])
        assert ask() == expected
        shutil.rmtree(folder)


def test_a_damaged_column_is_found_when_it_is_first_read_and_built_again(project):
    add_records(project, make_records(100))
    [layer] = refresh_cache(project.pk).layers
    offset, length, _ = layer.segment.file.groups["metadata n"]
    layer.segment.file.path.chmod(0o600)
    with layer.segment.file.path.open("r+b") as file:
        os.pwrite(file.fileno(), b"\7" * 20, offset + length - 60)
    assert count_assets(project, "n >= 10") == 90
    refresh_cache(project.pk)
    with only_cache():
        assert count_assets(project, "n >= 10") == 90


def test_a_cache_of_writes_that_the_database_does_not_have_is_not_used(project):
    """This happens after a backup is restored, when the same revision numbers come to stand for other writes."""
    add_records(project, make_records(5, state="kept"))
    with transaction.atomic():
        add_records(project, make_records(5, state="lost"))
        create_set(project, None, "set", "n < 4")
        refresh_cache(project.pk)
        assert count_assets(project, 'state = "lost" and in_set("set")') == 4
        transaction.set_rollback(True)
    add_records(project, make_records(1, state="new"))
    create_set(project, None, "set", "n < 2")
    assert [count_assets(project, f'state = "{state}"') for state in ("kept", "lost", "new")] == [4, 0, 1]
    refresh_cache(project.pk)
    with only_cache():
        assert count_assets(project, 'state = "kept" and in_set("set")') == 1


def test_sql_answers_while_too_many_changes_wait(project, monkeypatch):
    monkeypatch.setattr("curation.query.columnar.state.MAX_PENDING_CHANGES", 10)
    add_records(project, make_records(5))
    refresh_cache(project.pk)
    add_records(project, make_records(20, new=True))
    assert get_fresh_state(project.pk) is None
    assert count_assets(project, "new = true") == 20


def test_segments_stay_few_and_bounded_and_old_files_go(project, monkeypatch):
    monkeypatch.setattr(compaction, "_MAX_SEGMENT_ASSETS", 64)
    for start in range(0, 200, 10):
        add_records(project, make_records(start + 10, round=start)[max(0, start - 5) :])
        state = refresh_cache(project.pk)
    assert len(state.layers) <= 6
    assert max(layer.size for layer in state.layers) <= 64
    assert len(list(get_project_folder(project.pk).glob("*.segment"))) == len(state.layers)
    with only_cache():
        page = find_page(project, "", 3, "-n", offset=150, count=True, describe=True)
    assert ([asset["metadata"]["n"] for asset in page.results], page.count) == ([49, 48, 47], 200)
