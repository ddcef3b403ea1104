"""The client and the loader work on the newest Python, and without what only Unix has."""

import os
from pathlib import PureWindowsPath

import orjson
import pytest

from scenebox.clients.assets import source_uri
from scenebox.clients.transport import encode_json
from tests.support import needs
from tests.support.images import encoded, picture
from tests.support.store import numbered_samples


def test_the_client_queries_exports_and_streams_without_unix(server, sec, tmp_path, run_script):
    names = [f"{number:02}-größe.jpg" for number in range(12)]
    (folder := tmp_path / "images").mkdir()
    for number, name in enumerate(names):
        (folder / name).write_bytes(encoded(picture(number)))
    sec.index(folder, set_id="all")
    path = os.pathsep.join(map(str, [needs.CHECKOUT / "tests/loader/scripts/without_unix", needs.CHECKOUT]))
    settings = ["env", f"PYTHONPATH={path}", "PYTHONWARNDEFAULTENCODING=1"]

    [result] = run_script("portable.py", prefix=settings, url=server.url, token=server.token, project=sec.project)

    assert (result["count"], result["exported"]) == (12, 12)
    threads, workers = result["threads"], result["workers"]
    assert (threads.pop("in_caller"), workers.pop("in_caller")) == ([True], [False])
    assert threads == workers
    assert (sorted(workers["samples"]), workers["has_unix"], workers["fetched_again"]) == (sorted(names * 2), False, 0)
    first, second = result["dataset"]
    assert first != second and sorted(first) == sorted(second) == names


def test_a_path_on_windows_names_the_servers_folder_with_slashes():
    path = PureWindowsPath("/data") / "drive 1"
    assert source_uri(path) == "/data/drive 1"
    assert orjson.loads(encode_json({"uri": path / "a.jpg"})) == {"uri": "/data/drive 1/a.jpg"}


def test_python_314_gives_the_batches_of_this_python_under_every_start_method(store, run_script):
    streamable_set = store.pack(numbered_samples(40))
    loaders = [
        {},
        {"num_workers": 2},
        {"num_workers": 2, "multiprocessing_context": "fork"},
        {"num_workers": 1, "multiprocessing_context": "spawn"},
    ]
    [newest] = run_script("start_methods.py", streamable_set, python=needs.python314(), loaders=loaders)
    [reference] = run_script("start_methods.py", streamable_set, loaders=[{}])
    assert newest["default"] == "forkserver"
    assert newest["digests"] == reference["digests"] * len(loaders)


def test_a_notebooks_transform_on_python_314_is_refused_with_a_remedy_that_works(store, run_script):
    [result] = run_script("notebook.py", store.pack(numbered_samples(6)), python=needs.python314())
    assert all(words in result["function"] for words in ["'measure'", "notebook", 'multiprocessing_context="fork"'])
    assert all(words in result["lambda"] for words in ["<lambda>", "top level of a module"])
    assert (result["forked"], result["none"]) == ([16] * 6, 2)


@pytest.mark.parametrize("context", [None, pytest.param("spawn", marks=pytest.mark.long)])
def test_a_script_on_python_314_needs_a_main_guard_only_for_its_own_functions(store, run_script, context):
    streamable_set = store.pack(numbered_samples(6))
    [(batches, message)] = run_script("unguarded.py", streamable_set, python=needs.python314(), context=context)
    assert batches == 2 and "__name__ == '__main__'" in message
