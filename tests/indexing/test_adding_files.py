"""Files from a user's machine are kept in the store, indexed there, and deleted with what they belong to."""

import io
import socket
import stat
import zipfile
from pathlib import Path

import pytest

from curation.indexing import bundles
from curation.indexing.bundles import Bundle
from scenebox import InvalidInput, NotFound
from scenebox.clients import local_files
from tests.support.containers import jpeg, tar_bytes
from tests.support.images import by_path, labels_by_path, streamed, write_image, write_images, write_text
from tests.support.server import Server, run

BOX = b"0 0.5 0.5 0.5 0.5\n"
DATASET = {"images/a.jpg": jpeg(1), "images/b.jpg": jpeg(2), "labels/a.txt": BOX, "classes.txt": b"cat\n"}


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def write_zip(path, members):
    path.write_bytes(zipped(members))
    return path


def open_bundle(*files):
    return Bundle(io.BytesIO(b"".join(data for _, data in files)), [(name, len(data)) for name, data in files])


def read_bundle(*files):
    return {file.path: b"".join(file.read()) for file in open_bundle(*files).files}


def kept(report):
    root = Path(report.source)
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


def classes_by_path(sec):
    return {path: [each["label"] for each in asset["annotations"]] for path, asset in by_path(sec).items()}


@pytest.mark.slow
def test_an_archive_is_read_and_accounted_for_as_its_unpacked_folder_is(sec, server, tmp_path):
    members = DATASET | {"README.md": b"x", "images/broken.jpg": b"<html>", "__MACOSX/images/._a.jpg": b"x"}
    report = sec.add_files(write_zip(tmp_path / "pets.zip", members), set_id="pets")
    zipfile.ZipFile(tmp_path / "pets.zip").extractall(tmp_path / "unpacked")
    other = server.new_project(f"{sec.project}-indexed")
    indexed = other.index(tmp_path / "unpacked")
    assert (report.added, report.annotations, report.source.rpartition("/")[2]) == (2, 1, "pets")
    assert (report.files, report.problems, report.skipped) == (indexed.files, indexed.problems, indexed.skipped)
    assert sum(row["count"] for row in report.files) == len(members)
    assert labels_by_path(sec) == labels_by_path(other)
    assert sec.storage()["uploads"] == sum(map(len, members.values())) - 1
    (tmp_path / "pets.zip").unlink()
    assert len(streamed(sec.get_streamable_set("pets"))) == 2


@pytest.mark.slow
def test_the_same_files_add_nothing_corrected_labels_apply_and_no_original_is_replaced(sec, tmp_path):
    first = sec.add_files(write_zip(tmp_path / "pets.zip", DATASET))
    (Path(first.source) / "images/b.jpg").unlink()
    again = sec.add_files(write_zip(tmp_path / "pets (1).zip", DATASET))
    assert (again.source, again.added, again.missing, kept(again)) == (first.source, 0, 0, set(DATASET))
    corrected = sec.add_files(write_zip(tmp_path / "pets.zip", DATASET | {"classes.txt": b"dog\n"}))
    assert (corrected.source, classes_by_path(sec)) == (first.source, {"images/a.jpg": ["dog"], "images/b.jpg": []})

    other_image = DATASET | {"images/a.jpg": jpeg(3)}
    other_classes = {"images/b.jpg": jpeg(2), "images/c.jpg": jpeg(4), "classes.txt": b"bus\n"}
    for number, members in enumerate((other_image, other_classes), 2):
        report = sec.add_files(write_zip(tmp_path / "pets.zip", members))
        assert (report.source, report.added) == (f"{first.source}-{number}", 2)
    assert (Path(first.source) / "images/a.jpg").read_bytes() == jpeg(1)
    assert sec.count('object(label = "dog")') == 1


def test_loose_files_that_overlap_share_a_source_and_only_the_last_ones_join_their_set(sec, tmp_path):
    paths = write_images(tmp_path, 3)
    first, second = sec.add_files(paths[:2]), sec.add_files(paths[1:], set_id="later")
    assert (second.source, second.added, sec.count()) == (first.source, 1, 3)
    assert set(by_path(sec, 'in_set("later")')) == {"0001.jpg", "0002.jpg"}


def test_a_folder_keeps_its_paths_and_its_hidden_files_stay_behind(sec, tmp_path):
    write_image(tmp_path / "pets/cat/ü 1.jpg")
    write_text(tmp_path / "pets/.git/config", "secret")
    (tmp_path / "pets/cat/loop").symlink_to(tmp_path / "pets")
    report = sec.add_files(tmp_path / "pets", path_pattern="{label}/*")
    assert (kept(report), classes_by_path(sec)) == ({"pets/cat/ü 1.jpg"}, {"pets/cat/ü 1.jpg": ["cat"]})


@pytest.mark.slow
def test_purging_frees_a_file_once_no_version_holds_it_and_deleting_the_source_frees_the_rest(server, tmp_path):
    sec = server.new_project("added-and-deleted")
    members = DATASET | {"more.tar": tar_bytes({"c.jpg": jpeg(5), "d.jpg": jpeg(6)}.items())}
    report = sec.add_files(archive := write_zip(tmp_path / "pets.zip", members), set_id="all")
    assert sec.count('in_set("all")') == 4
    version = sec.commit_set(sec.create_set("held", 'asset.name = "a.jpg"'))
    sec.delete_assets('asset.name != "d.jpg"')
    assert (sec.add_files(archive).deleted, kept(report)) == (2, set(members))
    sec.empty_trash()
    assert kept(report) == set(members) - {"images/b.jpg"}
    again = sec.add_files(archive)
    assert (again.source, again.added, "images/b.jpg" in kept(report)) == (report.source, 0, False)
    assert "deleted for good" in {each["path"]: each["reason"] for each in again.problems}["images/b.jpg"]

    sec.delete_source(report.source)
    assert (kept(report), sec.storage()["uploads"]) == ({"images/a.jpg"}, len(jpeg(1)))
    assert len(streamed(sec.get_streamable_set(version))) == 1
    sec.delete_version(version)
    assert (kept(report), sec.storage()["uploads"]) == (set(), 0)
    assert sec.add_files(archive).added == 4
    sec.delete_project(sec.project)
    assert kept(report) == set()


def test_what_is_refused_or_cut_off_leaves_no_source_and_no_file(sec, server, tmp_path):
    content = zipped(DATASET, zipfile.ZIP_STORED)
    (tmp_path / "damaged.zip").write_bytes(content.replace(b"cat\n", b"cot\n"))
    with pytest.raises(InvalidInput, match=r"damaged\.zip is damaged at classes\.txt"):
        sec.add_files(tmp_path / "damaged.zip")
    with pytest.raises(InvalidInput, match=r"no image, video, point cloud or log.*import_annotations"):
        sec.add_files(write_zip(tmp_path / "labels.zip", {"a.txt": BOX}))
    with pytest.raises(NotFound):
        sec.add_files(tmp_path / "nothing.jpg")
    upload = sec._transport.send_file("uploads/?name=a.jpg", lambda: [jpeg(1)], len(jpeg(1)))
    with pytest.raises(InvalidInput, match="should have 5"):
        sec._transport.call("POST", "add-files/", upload | {"files": [{"path": "a.jpg", "bytes": 5}]})
    before = sec.storage()
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = f"POST /api/v1/projects/{sec.project}/uploads/?name=a.zip HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        head += f"Authorization: Bearer {server.token}\r\nContent-Length: {len(content)}\r\n\r\n"
        connection.sendall(head.encode() + content[:100])
        connection.shutdown(socket.SHUT_WR)
        assert b"did not arrive whole" in connection.makefile("rb").read()
    assert (sec.sources(), sec.storage(), before["uploads"]) == ([], before, 0)


def test_odd_names_are_mended_or_left_out_with_their_reason():
    link = zipfile.ZipInfo("link.jpg")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    names = ["/top.jpg", "./a//b.jpg", "dos\\c.jpg", "XX.jpg", "../up.jpg", "new\nline.jpg", "n" * 256, link, "empty/"]
    bundle = open_bundle(("odd.zip", zipped(dict.fromkeys(names, b"x")).replace(b"XX.jpg", "é.jpg".encode())))
    assert [file.path for file in bundle.files] == ["top.jpg", "a/b.jpg", "dos/c.jpg", "é.jpg"]
    words = ["'..' part", "control character", "255 bytes", "It is a link"]
    assert all(word in outcome.reason for word, (_, outcome) in zip(words, bundle.left_out, strict=True))


def test_archives_beside_other_files_get_a_folder_and_one_inside_a_folder_stays_packed():
    inner = zipped({"a.txt": b"2"})
    files = read_bundle(("images.zip", zipped({"images/a.jpg": b"1"})), ("labels.zip", inner), ("old/x.zip", inner))
    assert files == {"images/a.jpg": b"1", "labels/a.txt": b"2", "old/x.zip": inner}


def with_password(content):
    flags = content.index(b"PK\x01\x02") + 8
    return content[:flags] + b"\x01" + content[flags + 1 :]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is no ZIP archive"),
        (b"<html>", "is no ZIP archive"),
        (zipped(DATASET)[:-30], "cut off"),
        (zipped(DATASET)[200:], "damaged"),
        (with_password(zipped(DATASET)), "needs a password"),
        (zipped(DATASET, zipfile.ZIP_LZMA), "plain Deflate"),
        (zipped({"a.jpg": b"1", "A.JPG": b"2"}), "are called A.JPG"),
        (zipped({"a": b"1", "a/b/c.jpg": b"2"}), "are called a,"),
        (zipped({f"{number}.jpg": b"" for number in range(11)}), "At most 10 files"),
        (zipped({f"{number}{'x' * 200}/": b"" for number in range(9)}), "At most 10 files"),
        (zipped({"a.jpg": bytes(10_001)}), "unpack to 10,001 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_too_large_archive_is_refused_in_words(content, words, monkeypatch):
    limits = {"MAX_ADDED_FILES": 10, "MAX_UNPACKED_BYTES": 10_000, "_MAX_DIRECTORY_BYTES": 2_000, "_READ_BYTES": 500}
    for name, limit in limits.items():
        monkeypatch.setattr(bundles, name, limit)
    with pytest.raises(InvalidInput, match=words):
        read_bundle(("a.zip", content))


def test_the_client_refuses_too_much_and_a_file_that_changes_on_the_way(tmp_path, monkeypatch):
    files = local_files.list_files(write_images(tmp_path, 2))
    for content in (b"shorter", bytes(files[0].size + 1)):
        files[0].path.write_bytes(content)
        with pytest.raises(InvalidInput, match="has changed"):
            list(local_files.read_files(files))
    for name, words in (("MAX_UPLOAD_BYTES", "the limit is 1"), ("MAX_ADDED_FILES", "At most 1 ")):
        monkeypatch.setattr(local_files, name, 1)
        with pytest.raises(InvalidInput, match=words):
            local_files.list_files([tmp_path])


@pytest.mark.long
def test_uploaded_files_outlast_a_clean_up_and_move_to_a_bucket_with_a_backup(s3, tmp_path):
    archive = write_zip(tmp_path / "pets.zip", DATASET)
    with Server(tmp_path / "old") as server:
        report = server.client().add_files(archive, set_id="pets")
        version = server.client().commit_set("pets")
        write_text(Path(report.source) / "stray.jpg", "A cancelled job has left this.")
        assert run("clean-up", "--older-than", "0", "--data-dir", server.data_dir).returncode == 0
        assert kept(report) == set(DATASET)
        assert run("backup", tmp_path / "backup.zip", "--data-dir", server.data_dir).returncode == 0
        (Path(report.source) / "images/b.jpg").unlink()
        lacking = run("backup", tmp_path / "lacking.zip", "--data-dir", server.data_dir)
        assert "uploads/pets/images/b.jpg" in lacking.stdout + lacking.stderr
    settings = {"AWS_ENDPOINT_URL": s3.url, "SCENEBOX_STORE": f"s3://{s3.new_bucket()}/derived"}
    assert run("restore", tmp_path / "backup.zip", "--data-dir", tmp_path / "new", **settings).returncode == 0
    with Server(tmp_path / "new", **settings) as server:
        sec = server.client()
        assert len(streamed(sec.get_streamable_set(version))) == 2
        again = sec.add_files(write_zip(archive, DATASET | {"images/c.jpg": jpeg(3)}))
        assert (again.added, again.missing, again.source[:5], len(sec.sources())) == (1, 0, "s3://", 1)
        assert classes_by_path(sec)["images/a.jpg"] == ["cat"]
        sec.delete_source(again.source)
        sec.delete_version(version)
        assert sec.storage()["uploads"] == 0
