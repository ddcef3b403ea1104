"""Files that are no media: counted as skipped, or included as assets of the type "file"."""

import pytest

from curation.assets.previews import get_thumbnail
from curation.indexing.schedules import save_schedule, start_due_runs
from curation.indexing.serializers import ScheduleSerializer
from scenebox import InvalidInput
from scenebox_web.cli import client
from scenebox_web.cli.main import build_parser
from tests.support.callers import signed_in, user
from tests.support.images import by_path, streamed, write_image, write_text


def write_files(folder):
    write_image(folder / "a.jpg")
    texts = {
        "a.npy": "1",
        "deep/b.NPY": "22",
        "a.npy.json": '{"n": 1}',
        "c.pcap": "3",
        "LICENSE": "4",
        "notes.txt": "Hi",
    }
    for name, text in texts.items():
        write_text(folder / name, text)


@pytest.mark.slow
def test_skipped_files_are_counted_and_can_be_included(index):
    write_files(index.source)
    index()
    assert index.job.result["skipped"] == {".npy": 2, ".pcap": 1, "": 1, ".txt": 1, ".json": 1}
    index(include=["*.npy"])
    assert (index.job.result["skipped"], index.counts("added")) == ({".pcap": 1, "": 1, ".txt": 1}, (2,))
    assert (index.get("deep/b.NPY").properties["type"], index.fields("a.npy")) == ("file", {"n": 1})
    assert index(include=["*.npy"]) == []
    index(include=["*"])
    assert (index.counts("added"), index.fields("a.npy")) == ((2,), {"n": 1})
    index()
    assert index.counts("missing") == (0,)


def test_a_file_has_a_tile_and_a_viewer(index):
    write_files(index.source)
    index(include=["*.npy"])
    browser, asset = signed_in(user(index.project, "viewer")), index.get("a.npy")
    assert get_thumbnail(asset).startswith(b"\xff\xd8")
    assert "a.npy" in browser.get("/projects/local/").text
    assert "no preview" in browser.get(f"/projects/local/assets/{asset.pk}/", headers={"HX-Request": "true"}).text


@pytest.mark.slow
def test_files_pass_through_enrichment_exports_and_the_loader(sec, tmp_path):
    write_files(tmp_path / "source")
    sec.index(tmp_path / "source", set_id="all", include="*.npy")
    assert sec.enrich().problems == []
    samples = streamed(sec.get_streamable_set("all"))
    assert (samples["a.npy"][0], samples["deep/b.NPY"][0], samples["a.jpg"][0].shape) == (b"1", b"22", (3, 24, 32))
    sec.export_set("all", "jsonl", tmp_path / "out", media=True)
    assert [path.read_text() for path in (tmp_path / "out").rglob("a.npy")] == ["1"]


def test_an_unknown_suffix_is_an_image_only_if_it_holds_one(sec, tmp_path):
    log, photo = write_text(tmp_path / "a.pcap", "log"), write_image(tmp_path / "photo")
    sec.add_source(tmp_path)
    with pytest.raises(InvalidInput, match="probe=False"):
        sec.add_assets([{"uri": log}])
    sec.add_assets([{"uri": log}, {"uri": photo}], probe=False)
    assert sec.count('asset.type = "file"') == 2
    sec.commit_set(sec.create_set("all", ""))
    assert {path: found["metadata"]["asset"]["type"] for path, found in by_path(sec).items()} == {
        "a.pcap": "file",
        "photo": "image",
    }


def test_an_included_file_is_kept_up_to_date_and_a_bin_need_be_no_point_cloud(index):
    write_text(index.source / "weights.bin", "123")
    write_text(index.source / "a.wav", "1")
    index()
    assert [path for path, _ in index.problems] == ["weights.bin"]
    index(include=["*.bin", "*.wav"])
    for name in ("weights.bin", "a.wav"):
        write_text(index.source / name, "12345")
    index()
    facts = [index.get(name).properties for name in ("weights.bin", "a.wav")]
    assert ([(each["type"], each["bytes"]) for each in facts], index.problems) == ([("file", 5)] * 2, [])
    assert {row["outcome"] for row in index.job.result["files"]} == {"asset"}


def test_the_command_includes_files_and_prints_what_it_skipped(sec, tmp_path, capsys, monkeypatch):
    write_files(tmp_path)
    monkeypatch.setattr(client, "create_client", lambda options: sec)
    assert client.index(build_parser().parse_args(["index", str(tmp_path), "--include", "*.npy"])) == 0
    assert sec.count('asset.type = "file"') == 2
    assert "Skipped 1 .pcap in ./: No reader takes this suffix" in capsys.readouterr().out


def test_a_schedule_keeps_its_patterns_and_options(index):
    write_files(index.source)
    save_schedule(index.project, index.caller, str(index.source), 60, include=["*.pcap"], encoding="cp1251")
    start_due_runs()
    index.job = index.project.jobs.get()
    index.work()
    assert (index.get("c.pcap").properties["type"], index.job.params["encoding"]) == ("file", "cp1251")
    assert ScheduleSerializer(index.project.schedules.get()).data["encoding"] == "cp1251"
