"""Class views, crops, filters, balanced, weighted and mixed streams, and single samples, from a real server."""

import html
import itertools
import json
import pickle
import random
import re
from collections import Counter

import numpy as np
import pytest
import torch

from curation.sets import parts
from scenebox import InvalidInput, NotFound, QueryError, SceneBoxWarning
from scenebox.loader import StreamableSet, mix
from streaming import planning
from tests.streaming.helpers import ids_in
from tests.support.images import pillow_pixels, write_image

LABELS = ["car"] * 40 + ["bus"] * 15 + ["person"] * 5


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    return [write_image(folder / f"{number}.png", number) for number in range(len(LABELS))]


@pytest.fixture(scope="module")
def sec(server, paths):
    """Return a project that these tests share. Its set `s` lies in several parts and document blocks."""
    sec = server.new_project("streams")
    sec.add_source(paths[0].parent)
    sec.add_assets(
        {
            "uri": path,
            "metadata": {"n": n, "light": "night" if n % 4 == 0 else "day", "weight": n % 3, "label": n < 2},
            "annotations": [{"label": label, "bbox": [1.5, 2, 9, 4 + n % 3]}]
            + [{"label": label, "bbox": [20, 9, 12, 15]}] * (n % 2),
        }
        for n, (path, label) in enumerate(zip(paths, LABELS, strict=True))
    )
    sec.create_set("s", "")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "MAX_MEAN_ROWS", 30)
        patch.setattr(planning, "_DOCUMENTS_PER_BLOCK", 4)
        sec.get_streamable_set("s")
    return sec


@pytest.fixture
def s(sec):
    return sec.get_streamable_set("s@v1")


def samples_of(stream, epoch=0, **options):
    loader = stream.batches(7, **options)
    loader.set_epoch(epoch)
    samples = [sample for batch in loader for sample in zip(*batch, strict=True)]
    assert len(samples) == len(stream)
    return samples


def numbers_of(stream, epoch=0, **options):
    return [metadata["n"] for _, metadata, _ in samples_of(stream, epoch, **options)]


@pytest.mark.slow
def test_a_class_view_keeps_renames_and_numbers_its_classes(sec):
    view = sec.get_streamable_set("s", classes={"walker": "person", "vehicle": ["car", "bus"]})
    assert view.classes == ["walker", "vehicle"]
    turned = sec.get_streamable_set("s", classes={"walker": "person", "vehicle": ["bus", "car"]})
    assert numbers_of(view.balanced(), shuffle=True) == numbers_of(turned.balanced(), shuffle=True)
    expected = {"person": ("walker", 0), "car": ("vehicle", 1), "bus": ("vehicle", 1)}
    for _, metadata, annotations in samples_of(view):
        assert {(a["label"], a["label_index"]) for a in annotations} == {expected[LABELS[metadata["n"]]]}
    only = sec.get_streamable_set("s", classes=["person", "bus"])
    documents = [json.loads(sample["json"]) for sample in only.webdataset()]
    found = Counter(tuple({(a["label"], a["label_index"]) for a in each["annotations"]}) for each in documents)
    assert found == {(): 40, (("bus", 1),): 15, (("person", 0),): 5}
    assert len(sec.versions("s")) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"classes": ["cars"]}, "has no class 'cars'. It has: car"),
        ({"classes": {"a": ["car"], "b": ["car"]}}, "names 'car' twice"),
        ({"classes": {"car", "bus"}}, "cannot be a set"),
        ({"classes": []}, "must be a list of names"),
        ({"classes": [0]}, "named by text"),
        ({"unit": "crop"}, "unit must be one of"),
    ],
)
def test_a_wrong_view_is_refused(sec, options, words):
    with pytest.raises(InvalidInput, match=words):
        sec.get_streamable_set("s", **options)


@pytest.mark.slow
def test_a_crop_has_the_pixels_that_its_box_touches(sec, paths):
    crops = sec.get_streamable_set("s", unit="object", classes=["person", "bus"])
    samples = samples_of(crops, shuffle=True)
    assert len({(metadata["n"], annotation["id"]) for _, metadata, [annotation] in samples}) == len(crops) == 30
    for pixels, metadata, [annotation] in samples:
        x, y, _, height = annotation["bbox"]
        columns = slice(1, 11) if x == 1.5 else slice(20, 32)
        assert np.array_equal(pixels, pillow_pixels(paths[metadata["n"]])[:, int(y) : int(y + height), columns])
        assert annotation["label_index"] == ["person", "bus"].index(LABELS[metadata["n"]])
    assert crops[0][0].size in ((10, 4), (10, 5), (10, 6), (12, 15))

    # Workers decode large batches into shared memory, and must cut out the same pixels.
    [(by_threads, _, _)], [(by_workers, _, _)] = (
        crops.pytorch_dataloader(30, num_workers=workers, image_size=128) for workers in (0, 2)
    )
    assert by_threads.shape == (30, 3, 128, 128) and torch.equal(by_threads, by_workers)
    assert len(crops.filter("n >= 55")) == 8
    assert Counter(a["label"] for _, _, [a] in samples_of(crops.balanced())) == {"person": 15, "bus": 15}
    assert Counter(m["light"] for _, m, _ in samples_of(crops.balanced("light"))) == {"day": 15, "night": 15}
    with pytest.raises(InvalidInput, match="cannot cut out crops"):
        crops.batches(decode="bytes")


@pytest.mark.slow
def test_a_filter_sees_frozen_content_and_makes_no_version(sec, s):
    night = s.filter('light = "night"')
    assert sorted(numbers_of(night, shuffle=True)) == list(range(0, 60, 4))
    assert sorted(numbers_of(night.filter('object(label = "bus")'))) == [40, 44, 48, 52]
    assert (night.version, night.classes, len(s.filter("n < 0")), numbers_of(s.filter("n < 0"))) == (
        "s@v1",
        s.classes,
        0,
        [],
    )
    with pytest.raises(QueryError, match="light"):
        s.filter('ligth = "night"')

    sec.create_set("holdout", "n < 10")
    kept = s.filter('not in_set("holdout")')
    sec.set_values("light", dict.fromkeys(sec.assets_in_set("holdout"), "dusk"))
    sec.add_assets_to_set("holdout", query="n < 20")
    assert len(s.filter('light = "night"')) == 15
    # The stream keeps its samples when it is packed again, whatever its query means by then.
    sec.evict_shards("s@v1")
    assert sorted(numbers_of(kept)) == list(range(10, 60))
    assert len(s.filter('not in_set("holdout")')) == 40
    sec.undo(next(change["id"] for change in sec.history() if "light" in change["action"]))
    assert len(sec.versions("s")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True])
def test_balanced_draws_classes_equally_and_uses_each_up_before_it_repeats(s, shuffle):
    balanced = s.balanced(by="label", epoch_size=45)
    epochs = [numbers_of(balanced, epoch, shuffle=shuffle) for epoch in range(3)]
    assert all(Counter(LABELS[n] for n in numbers) == dict.fromkeys(LABELS, 15) for numbers in epochs)
    for label, size in Counter(LABELS).items():
        drawn = [n for numbers in epochs for n in numbers if LABELS[n] == label]
        assert all(
            len(set(drawn[start : start + size])) == len(drawn[start : start + size]) for start in range(0, 45, size)
        )
    assert len(s.balanced()) == 60


@pytest.mark.slow
def test_balanced_goes_by_a_field_or_by_the_views_classes(sec, s):
    assert Counter(n % 4 == 0 for n in numbers_of(s.balanced("light"), shuffle=True)) == {True: 30, False: 30}
    assert Counter(n < 2 for n in numbers_of(s.balanced("`label`"))) == {True: 30, False: 30}
    view = sec.get_streamable_set("s@v1", classes={"big": ["bus"], "small": ["person"]})
    with pytest.warns(SceneBoxWarning, match="never draws the 40 samples"):
        assert Counter(LABELS[n] for n in numbers_of(view.balanced())) == {"bus": 30, "person": 30}
    assert Counter(LABELS[n] for n in numbers_of(s.balanced().filter("n >= 50"))) == {"bus": 5, "person": 5}
    with pytest.raises(QueryError, match="light"):
        s.balanced("ligth")
    with pytest.raises(InvalidInput, match="has chosen already"):
        s.balanced().weighted("weight")


@pytest.mark.slow
def test_weighted_draws_in_proportion(s):
    assert Counter(numbers_of(s.weighted("weight", epoch_size=120), shuffle=True)) == {
        n: 2 * (n % 3) for n in range(60) if n % 3
    }
    with pytest.raises(InvalidInput, match="must be a number of at least 0, and light has"):
        s.weighted("light")
    with pytest.raises(InvalidInput, match="above 0"):
        s.filter("weight = 0").weighted("weight")
    with pytest.raises(InvalidInput, match=r"60 samples of s@v1 have no asset\.frame"):
        s.weighted("asset.frame")


@pytest.mark.slow
def test_a_mix_of_projects_has_the_union_of_their_classes(server, s, tmp_path):
    other = server.new_project("other streams")
    other.add_source(tmp_path)
    labels = [[{"label": "bus"}], [{"label": "tram"}], [{"label": "tram"}], []]
    other.add_assets(
        {"uri": write_image(tmp_path / f"{n}.jpg", n, (8, 8)), "metadata": {"n": 100 + n}, "annotations": annotations}
        for n, annotations in enumerate(labels)
    )
    small = other.get_streamable_set(query="")
    mixed = mix([small, s], weights=[0.3, 0.7], epoch_size=100)
    assert mixed.classes == ["bus", "tram", "car", "person"]
    samples = samples_of(mixed, shuffle=True)
    assert all(mixed.classes[a["label_index"]] == a["label"] for _, _, annotations in samples for a in annotations)
    counts = Counter(metadata["n"] for _, metadata, _ in samples)
    assert sorted(counts[100 + n] for n in range(4)) == [7, 7, 8, 8]
    assert sorted(counts[n] for n in range(60)) == [1] * 50 + [2] * 10

    assert sorted(numbers_of(mix([small, s]), shuffle=True)) == [*range(60), *range(100, 104)]
    assert len({sample["__key__"] for sample in mixed.webdataset()}) == 100
    assert mixed.get(small[1][1]["asset"]["id"])[1] == small[1][1]
    with pytest.warns(SceneBoxWarning, match="never draws the 1 samples"):
        balanced = mix([small, s]).balanced()
    assert Counter(annotations[0]["label"] for _, _, annotations in samples_of(balanced)) == dict.fromkeys(
        mixed.classes, 16
    )
    with pytest.warns(SceneBoxWarning, match="leaves out 3 annotations"):
        assert len(other.get_streamable_set(query="", unit="object")) == 0


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, float("nan")], ["1", "2"], 0.5])
def test_a_mix_refuses_wrong_weights(s, weights):
    with pytest.raises(InvalidInput, match="weights must be 2 numbers"):
        mix([s, s], weights)


def test_a_mix_refuses_what_is_no_stream_or_cannot_be_drawn(s):
    with pytest.raises(InvalidInput, match="not their loaders"):
        mix([s.batches()])
    with pytest.raises(InvalidInput, match="takes a list of streams"):
        mix({s: 0.7})
    few = s.filter("n < 3")
    assert numbers_of(mix([mix([few, few]), s]).filter("n = 9")) == [9]
    with pytest.raises(InvalidInput, match=r"Stream 2 .* is empty"):
        mix([s, s.filter("n < 0")], [1, 1])
    with pytest.raises(InvalidInput, match="epoch_size must be at least 1"):
        mix([s], epoch_size=0)


def build_nested(sec):
    s = sec.get_streamable_set("s@v1")
    crops = sec.get_streamable_set("s@v1", unit="object", classes=["person"])
    return mix([s.balanced(), s.filter('light = "night"').weighted("weight"), crops], [3, 2, 1], epoch_size=53)


@pytest.mark.slow
def test_a_nested_stream_resumes_on_another_world_size_from_its_saved_file(sec, s, tmp_path):
    stream = build_nested(sec)
    stream.save_manifest(tmp_path / "stream")
    saved = StreamableSet.from_manifest(tmp_path / "stream", sec.public_key())
    options = {"shuffle": True, "uneven": "exact"}
    loaders = [stream.pytorch_dataloader(4, rank=rank, world_size=3, **options) for rank in range(3)]
    seen = [id_ for loader in loaders for id_ in ids_in(itertools.islice(loader, 2))]
    state = json.loads(json.dumps(loaders[0].state_dict()))
    for rank in range(2):
        loader = saved.batches(5, rank=rank, world_size=2, **options)
        loader.load_state_dict(state)
        seen += ids_in(loader)
    assert sorted(seen) == sorted(ids_in(build_nested(sec).batches(9, **options)))
    with pytest.raises(InvalidInput, match="another stream of s@v1"):
        s.balanced().batches().load_state_dict(state)
    with pytest.raises(InvalidInput, match=r"filter\(\) needs the server"):
        saved.filter("n > 1")
    in_workers = torch.utils.data.DataLoader(stream.pytorch_dataset(), None, num_workers=2)
    assert len(list(in_workers)) == 53


def test_each_draw_of_a_sample_gets_random_numbers_of_its_own(s):
    def draw_numbers(**options):
        stream = s.filter("n = 1").balanced(epoch_size=6)
        return [
            value
            for _, values, _ in stream.batches(2, metadata_transform=lambda _: random.random(), **options)
            for value in values
        ]

    assert len(set(draw_numbers())) == 6
    assert draw_numbers(world_size=2, rank=1, num_workers=1) == draw_numbers()[3:]


@pytest.mark.slow
def test_single_samples_are_those_that_the_loader_yields(sec, s, paths):
    for position, (pixels, metadata, annotations) in enumerate(samples_of(s)):
        for image, *rest in (s[position], s.get(metadata["asset"]["id"])):
            assert (np.asarray(image).transpose(2, 0, 1) == pixels).all() and rest == [metadata, annotations]
    assert pickle.loads(pickle.dumps(s))[-1][1] == metadata
    balanced = s.balanced(epoch_size=9)
    assert [metadata["n"] for _, metadata, _ in balanced] == numbers_of(balanced)
    with pytest.raises(IndexError, match="has 60 samples"):
        s[60]
    with pytest.raises(TypeError, match=r"use get\(\)"):
        s["1"]
    for stream, missing in ((s, "nonsense"), (s.filter("n != 0"), next(sec.search("n = 0"))["id"])):
        with pytest.raises(NotFound, match="has no asset"):
            stream.get(missing)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_the_snippets_on_the_sets_page_run(server, sec, tmp_path, monkeypatch):
    monkeypatch.setenv("SCENEBOX_TOKEN", server.token)
    monkeypatch.chdir(tmp_path)
    page = server.browser().get(f"{server.url}/projects/{sec.project}/sets/s/").text
    snippets = [html.unescape(code) for code in re.findall(r"<pre[^>]*><code>(.*?)</code>", page, re.DOTALL)]
    options = ("classes=['car', 'bus']", 'unit="object"', "short_side=256")
    for call in (*options, ".balanced(", ".filter(", "mix(", "streamable_set[0]"):
        assert any(call in snippet for snippet in snippets)
    for snippet in snippets:
        exec(snippet, {})


@pytest.mark.slow
def test_targets_follow_class_views_and_mixes(sec):
    walkers = sec.get_streamable_set("s", classes={"walker": "person"}).filter("n >= 55")
    vehicles = sec.get_streamable_set("s", classes=["bus", "car"]).filter("n < 55")
    mixed = mix([walkers, vehicles])
    for _, metadata, index in samples_of(mixed, target="class"):
        assert mixed.classes[index] == LABELS[metadata["n"]].replace("person", "walker")
    present = [each for _, _, each in samples_of(mixed, target="multilabel")]
    assert np.sum(present, axis=0).tolist() == [5, 15, 40]
