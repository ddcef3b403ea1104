import functools
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from scenebox import Conflict, InvalidInput, LoaderError, QueryError, SceneBoxWarning, Unavailable
from scenebox.clients import SceneEngineClient
from scenebox.clients.map_assets import journal
from scenebox.clients.map_assets.identity import identify
from tests.support.images import write_image

WIDTHS = list(range(20, 32))
pytestmark = pytest.mark.filterwarnings("error::scenebox.SceneBoxWarning")


@pytest.fixture(autouse=True)
def journals(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    return tmp_path / "scenebox" / "map_assets"


def read(sec, field):
    return [asset["metadata"].get(field) for asset in sec.search(sort="number")]


def make_measure(seen, factor=1, stop=KeyboardInterrupt):
    """Return a function that notes the widths that it gets, and is cut off at its sixth call."""

    def measure(image):
        seen.append(image.width)
        if len(seen) == 6:
            raise stop
        return image.width * factor

    return measure


def test_results_are_stored_as_one_change_that_can_be_undone(sec, ids, journals, capsys, monkeypatch):
    monkeypatch.setattr(journal, "_BYTES_PER_BATCH", 20)
    before = len(list(sec.history()))
    report = sec.map_assets(lambda image: np.float32(image.width), "number >= 2", "size.width")
    assert (report.updated, read(sec, "size")) == (10, [None, None, *({"width": width} for width in WIDTHS[2:])])
    assert "10/10" in capsys.readouterr().err
    change, *earlier = sec.history()
    assert (len(earlier), change["assets"], list(journals.iterdir())) == (before, 10, [])
    sec.undo(change["id"])
    assert sec.count("exists(size.width)") == 0


def test_a_function_may_take_labels_and_return_several_fields(sec, ids):
    def describe(image, metadata, annotations):
        return {"twice": 2 * metadata["number"], "first label": annotations[0]["label"]} if metadata["number"] else None

    report = sec.map_assets(describe)
    assert (report.updated, report.unchanged) == (11, 1)
    assert (read(sec, "twice"), read(sec, "first label")[1]) == ([None, *range(2, 24, 2)], "car")
    assert sec.map_assets(describe, "number > 99").updated == 0


def test_a_model_gets_batches_and_its_predictions_are_stored(sec, ids):
    class Model(torch.nn.Module):
        def forward(self, images, metadata):
            assert (images.shape[1:], images.dtype) == ((3, 8, 8), torch.uint8)
            return [[{"label": f"n{each['number']}", "confidence": torch.tensor(0.5)}] for each in metadata]

    options = {"batch_size": 5, "decode": "tensor", "image_size": 8}
    assert sec.map_assets(Model(), label_source="model", run="first", **options).annotations == 12
    assert [sec.asset(id_)["annotations"][-1]["label"] for id_ in ids] == [f"n{number}" for number in range(12)]
    assert [(each["kind"], each["run"]) for each in sec.label_sources()][-1] == ("predictions", "first")


@pytest.mark.parametrize("stop", [KeyboardInterrupt, ZeroDivisionError])
def test_the_same_call_goes_on_with_the_assets_that_are_left(sec, ids, stop):
    measure = make_measure(seen := [], stop=stop)
    with pytest.raises((KeyboardInterrupt, LoaderError), match="5 of 12 results are kept") as caught:
        sec.map_assets(measure, field="w")
    if stop is ZeroDivisionError:
        assert f"asset {ids[seen[5] - 20]} (" in str(caught.value) and f"{seen[5] - 20:02}.png" in str(caught.value)
        assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert read(sec, "w") == [None] * 12
    sec.map_assets(measure, field="w")
    assert (read(sec, "w"), sorted(seen)) == (WIDTHS, sorted([*WIDTHS, seen[5]]))


def test_another_function_starts_again_unless_it_is_told_to_resume(sec, ids):
    with pytest.raises(KeyboardInterrupt):
        sec.map_assets(make_measure([]), field="w")
    with pytest.warns(SceneBoxWarning, match="left 5 results.*factor"):
        sec.map_assets(make_measure([0] * 6, factor=2), field="w")
    assert read(sec, "w") == [2 * width for width in WIDTHS]

    for resume, factor, calls in ((True, 3, 7), (False, 1, 12)):
        with pytest.raises(KeyboardInterrupt):
            sec.map_assets(make_measure([]), field="w")
        sec.map_assets(make_measure(seen := [0] * 6, factor), field="w", resume=resume)
        assert len(seen) - 6 == calls


@pytest.mark.long
def test_assets_that_changed_during_the_break_are_run_again(sec, ids, tmp_path):
    seen = []

    def add_up(images, metadata):
        seen.append([each["number"] for each in metadata])
        if len(seen) == 2:
            raise KeyboardInterrupt
        return [image.width + each["number"] for image, each in zip(images, metadata, strict=True)]

    with pytest.raises(KeyboardInterrupt):
        sec.map_assets(add_up, field="sum", batch_size=5)
    edited, replaced, deleted, *kept = seen[0]
    sec.update_metadata(ids[edited], {"number": 100})
    sec.add_assets([{"uri": write_image(tmp_path / f"images/{replaced:02}.png", size=(50, 16))}])
    sec.delete_assets(ids=[ids[deleted]])
    sec.map_assets(add_up, field="sum", batch_size=5)
    assert {number for batch in seen[2:] for number in batch} == {*range(12), 100} - {edited, deleted, *kept}
    stored = [asset["metadata"] for asset in sec.search()]
    assert [each["sum"] for each in stored] == [each["asset"]["width"] + each["number"] for each in stored]


@pytest.mark.long
def test_storing_that_was_cut_off_is_finished_as_the_same_change(sec, ids, monkeypatch):
    monkeypatch.setattr(journal, "_BYTES_PER_BATCH", 20)
    set_values, before = sec.set_values, len(list(sec.history()))

    def store_once(*arguments):
        set_values(*arguments)
        raise Unavailable("The server is gone.")

    def increment(image, metadata):
        return metadata["number"] + 1

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(sec, "set_values", store_once)
        sec.map_assets(increment, field="number")
    sec.map_assets(increment, field="number")
    assert (read(sec, "number"), len(list(sec.history()))) == (list(range(1, 13)), before + 1)


SCRIPT = """
import os, signal, sys
from scenebox.clients import SceneEngineClient
WORDS = {"a", "set", "whose", "order", "differs"}
def measure(image):
    print(image.width, flush=True)
    if image.width == 25 and "KILL" in os.getenv("MODE"):
        os.kill(os.getpid(), signal.SIGKILL)
    return image.width + len(WORDS)
SceneEngineClient(project=sys.argv[1]).map_assets(measure, field="w", num_workers=1)
"""


@pytest.mark.long
def test_a_new_process_goes_on_where_one_was_killed(sec, ids, server, tmp_path):
    login = {"SCENEBOX_URL": server.url, "SCENEBOX_TOKEN": server.token, "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-c", SCRIPT, sec.project]
    first, second = (
        subprocess.run(command, env=os.environ | login | {"MODE": mode}, stdout=subprocess.PIPE, timeout=120)
        for mode in ("KILL", "")
    )
    assert (first.returncode, second.returncode) == (-signal.SIGKILL, 0)
    assert sorted(map(int, (first.stdout + second.stdout).split())) == sorted([*WIDTHS, 25])
    assert read(sec, "w") == [width + 5 for width in WIDTHS]


def test_mistakes_are_refused_before_the_work_or_at_the_first_result(sec, ids):
    def never(image):
        raise AssertionError

    for fn, options, error, words in [
        ("number > 1", {}, InvalidInput, "a function first"),
        (lambda a, b, c, d: 0, {}, InvalidInput, "needs 4 arguments"),
        (never, {"field": "asset.width"}, InvalidInput, "SceneBox's own"),
        (never, {"query": "number >"}, QueryError, None),
        (never, {"label_source": "ground_truth"}, InvalidInput, "holds labels"),
        (never, {"field": "a", "label_source": "b"}, InvalidInput, "not both"),
        (lambda image: 1, {}, InvalidInput, "Give a field"),
        (lambda image: image, {"field": "a"}, InvalidInput, r"for asset \d+ .* JSON"),
        (lambda images: [1], {"field": "a", "batch_size": 2}, InvalidInput, "one result for each"),
        (lambda image: "car", {"label_source": "m"}, InvalidInput, "list of dicts"),
        (lambda _: [{"label": "a", "bbox": [0] * 4}], {"label_source": "m", "image_size": 4}, InvalidInput, "not fit"),
    ]:
        with pytest.raises(error, match=words):
            sec.map_assets(fn, **options)
    with journal.open_journal("call"), pytest.raises(Conflict, match="running already"), journal.open_journal("call"):
        pass


SOURCE = """
import re
LIMIT, NAMES = 1, {"a", "b"}
class Scale:
    def apply(self, x): return x * 2
def helper(x): return Scale().apply(x) + 3
def fn(image, offset=4): return [helper(each) > LIMIT for each in image if re.match("x", each) in NAMES]
"""


def define(source):
    exec(compile(source, f"<cell {len(source)}>", "exec"), namespace := {"__name__": "__main__"})
    return namespace["fn"]


@pytest.mark.parametrize(
    ("old", "new"), [("= 1,", "= 0,"), ("* 2", "* 5"), ("+ 3", "- 3"), ("=4", "=5"), ('"b"', '"c"')]
)
def test_a_function_differs_by_all_that_it_refers_to_but_not_by_its_cell(old, new):
    assert identify(define(SOURCE)) == identify(define(f"\n\n# Run again.\nOTHER = 1{SOURCE}"))
    assert identify(define(SOURCE)) != identify(define(SOURCE.replace(old, new)))


def test_a_model_differs_by_its_weights_and_an_opaque_one_by_its_identity():
    class Opaque:
        def __reduce_ex__(self, protocol):
            raise TypeError

    def wrap(model, lock=None):
        return lambda image: (model, lock)

    def load(seed, dtype=torch.float32):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).to(dtype)

    for use in (wrap, lambda model: model, lambda model: model.forward, lambda model: functools.partial(wrap, model)):
        assert identify(use(load(0))) == identify(use(load(0))) != identify(use(load(1)))
    assert identify(load(0, torch.bfloat16)) == identify(load(0, torch.bfloat16)) != identify(load(0))
    assert identify(wrap(np.zeros(3000))) != identify(wrap(np.eye(1, 3000, 1500)[0]))
    assert identify(wrap(1, threading.Lock())) == identify(wrap(1, threading.Lock()))
    assert identify(wrap(SceneEngineClient("token"))) == identify(wrap(SceneEngineClient("another")))
    opaque = Opaque()
    assert identify(wrap(opaque)) == identify(wrap(opaque)) != identify(wrap(Opaque()))
