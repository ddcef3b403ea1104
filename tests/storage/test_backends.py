"""One suite for every kind of storage. Google's is reached as SceneBox reaches it, but SeaweedFS answers."""

import hashlib
import io
import os
import time
from dataclasses import dataclass, replace
from unittest import mock

import pytest
import urllib3
from botocore.utils import parse_timestamp

from curation import storage
from curation.storage import Credentials, OutOfBounds
from curation.storage.s3_clients import parse_time
from scenebox import InvalidInput, NotFound, PermissionDenied, Unavailable

ODD_NAMES = ["a b.jpg", "a+b.jpg", "a%20b.jpg", "a#b?.jpg", "a&b=c;.jpg", "Ünï/日本.jpg", 'it\'s "x" <y>.jpg']


@dataclass
class Backend:
    base: str
    credentials: Credentials | None = None

    def open(self, prefix="data", excluded=(), **changes):
        changed = replace(self.credentials, **changes) if changes else self.credentials
        return storage.open_storage(storage.canonical_root(f"{self.base}/{prefix}"), excluded, changed)

    def fill(self, *list_keys):
        for key in list_keys:
            self.open("").write(key, io.BytesIO(key.encode()))
        return self.open()


BUCKET_KINDS = [
    pytest.param("s3", marks=pytest.mark.slow),
    pytest.param("gs", marks=pytest.mark.long),
    pytest.param("azure", marks=pytest.mark.slow),
    pytest.param("azure with folders", marks=pytest.mark.long),
]


@pytest.fixture(params=["folder", *BUCKET_KINDS])
def backend(request, tmp_path):
    if request.param == "folder":
        (tmp_path / "data").mkdir()
        yield Backend(str(tmp_path))
    elif request.param.startswith("azure"):
        azure = request.getfixturevalue("azure")
        kind = {"is_hns_enabled": "folders" in request.param}  # Azurite has no such accounts.
        with mock.patch("azure.storage.blob.ContainerClient.get_account_information", return_value=kind):
            yield Backend(f"az://{azure.ACCOUNT}/{azure.new_container()}", Credentials(azure.url, secret=azure.KEY))
    else:
        s3 = request.getfixturevalue("s3")
        yield Backend(f"{request.param}://{s3.new_bucket()}", Credentials(s3.url, **s3.KEYS))


in_buckets = pytest.mark.parametrize("backend", BUCKET_KINDS[:3], indirect=True)


def list_keys(listing):
    return [entry.key for entry in listing]


def test_what_is_written_is_read_whole_in_parts_and_by_any_name(backend):
    files = backend.open()
    for name in [*ODD_NAMES, "empty"]:
        content = b"" if name == "empty" else name.encode() * 9
        files.write(name, io.BytesIO(content))
        data, entry = files.read(name)
        assert (data, entry.key, entry.size, entry) == (content, name, len(content), files.stat(name))
        with files.fetch(name)[0] as whole, files.open(name) as parts:
            assert (whole.read(), parts.seek(0, os.SEEK_END)) == (content, len(content))
            parts.seek(3)
            assert (parts.read(5), parts.read(), parts.read()) == (content[3:8], content[8:], b"")
    assert list_keys(files.list()) == sorted([*ODD_NAMES, "empty"])


@pytest.mark.long
def test_a_large_file_goes_in_parts_and_comes_back_the_same(backend):
    files, content = backend.open(), os.urandom(2**20) * 33 + b"end"
    files.write("large", io.BytesIO(content))
    with files.fetch("large")[0] as file:
        assert hashlib.sha256(file.read()).digest() == hashlib.sha256(content).digest()
    for read in (files.read, files.fetch):
        with pytest.raises(InvalidInput, match="the limit is 100"):
            read("large", 100)


def test_a_listing_is_in_byte_order_and_goes_on_after_any_key(backend):
    # SeaweedFS itself puts a folder before the names that go on with a dot or a dash, and Azure swaps the last two.
    names = ["Z", "a0", "b-1", "b-2/x", "b.jpg", "b/c.d", "b/c/d", "b/e", "b0", "z\uff21", "z\U0001f600"]
    files = backend.fill(*(f"data/{name}" for name in names), "data/.hidden", "data/b/.git/x", "data2/other")
    assert list_keys(files.list()) == names
    assert [list_keys(files.list("", after)) for after in names] == [names[at + 1 :] for at in range(len(names))]
    assert list_keys(files.list("b/")) == ["b/c.d", "b/c/d", "b/e"]
    assert list_keys(files.list_if_exists("none/")) == []


def test_a_fingerprint_is_the_same_everywhere_and_changes_with_the_content(backend):
    files = backend.fill("data/a")
    [listed] = files.list()
    assert listed.fingerprint == files.stat("a").fingerprint == files.read("a")[1].fingerprint
    assert abs(listed.modified - time.time()) < 60
    time.sleep(0.02)
    files.write("a", io.BytesIO(b"DATA/A"))
    assert (files.stat("a").size, files.stat("a").fingerprint == listed.fingerprint) == (listed.size, False)


def test_what_is_not_there_is_not_found(backend):
    files = backend.fill("data/a")
    files.check()
    for _ in range(2):
        files.delete("a")
    for call in (files.read, files.stat, files.open, files.fetch):
        with pytest.raises(NotFound, match="does not exist"):
            call("a")
    with pytest.raises(NotFound):
        replace(backend, base=backend.base + "-none").open().check()


def test_no_key_leads_out_of_the_root_or_into_what_is_excluded(backend):
    backend.fill("secret", "data/store/x", "data/a")
    files = backend.open(excluded=[f"{backend.base}/data/store"])
    assert list_keys(files.list()) == ["a"]
    for key in ("../secret", "b/../../secret", "store/x", "b/../store/x"):
        with pytest.raises(OutOfBounds):
            files.read(key)
    for key in ("/store/x", "store//x", "store\\x", "..\\secret"):
        with pytest.raises((OutOfBounds, NotFound)):
            files.read(key)


def test_files_that_are_written_together_are_described_as_stat_does(backend):
    files, contents = backend.open(), {"a/1": b"one", "a/b/2": b"", "3": b"three"}
    with files.writing_many() as write:
        entries = [write(key, data) for key, data in contents.items()]
    assert [files.read(key) for key in contents] == list(zip(contents.values(), entries, strict=True))
    assert list_keys(files.list(everything=True)) == sorted(contents)


def test_a_write_that_fails_leaves_the_old_file(backend):
    class BrokenFile(io.BytesIO):
        def read(self, *_):
            raise ZeroDivisionError

    files = backend.fill("data/a")
    with pytest.raises(ZeroDivisionError):
        files.write("a", BrokenFile(b"new"))
    files.discard_unfinished("", time.time() + 60)
    assert (files.read("a")[0], list_keys(files.list())) == (b"data/a", ["a"])


@in_buckets
def test_a_signed_url_serves_ranges_of_one_file_for_a_while(backend):
    files = backend.fill("data/other", *(f"data/{name}" for name in ODD_NAMES))
    for name in ODD_NAMES:
        response = urllib3.request("GET", files.presigned_url(name, 60), headers={"Range": "bytes=5-"})
        assert (response.status, response.data) == (206, name.encode())
    assert urllib3.request("GET", files.presigned_url("x", 60).replace("/x?", "/other?")).status == 403
    brief = files.presigned_url("other", 1)
    time.sleep(2)
    assert urllib3.request("GET", brief).status == 403
    assert (
        backend.open(public_endpoint="https://files.example").presigned_url("a", 1).startswith("https://files.example/")
    )


@in_buckets
def test_wrong_keys_and_a_dead_endpoint_are_told_apart_and_no_secret_is_quoted(backend):
    for change in ({"secret": "d3Jvbmc="}, {"secret": "", "key_id": ""}):
        with pytest.raises(PermissionDenied, match="refused access"):
            backend.open(**change).check()
    with pytest.raises(Unavailable, match="Cannot reach") as caught:
        backend.open(endpoint="http://127.0.0.1:9/tests").check()
    assert backend.credentials.secret not in str(caught.value) + repr(backend.credentials)


@pytest.mark.parametrize(
    "value",
    [
        "2024-02-29T23:59:58.123Z",
        "2024-02-29T23:59:58.123456789Z",
        "2024-02-29T23:59:58+02:00",
        "2024-02-29T23:59:58",
        "Thu, 29 Feb 2024 23:59:58 GMT",
        "Thu, 29 Feb 2024 23:59:58 +0200",
        "2024-02-29 23:59:58 GMT",
        "1709251198",
        1709251198.5,
    ],
)
def test_a_time_in_an_answer_means_what_it_does_to_botocore(value):
    assert parse_time(value) == parse_timestamp(value)


def test_a_folder_is_listed_by_pages_without_what_is_hidden_excluded_or_deeper(backend):
    shown = ["a b/", "a+b.jpg", "m/", "z.jpg", "Ünï/"]
    inside = [f"{key}deep/1.jpg" if key.endswith("/") else key for key in [*shown, ".git/", ".hidden", "store/"]]
    backend.fill("data-2/1.jpg", *(f"data/top/{key}" for key in inside))
    files = backend.open(excluded=[f"{backend.base}/data/top/store"])
    pages = [files.list_folder("top/", "", 2)]
    while pages[-1].cursor:
        pages.append(files.list_folder("top/", pages[-1].cursor, 2))
    entries = sorted(entry for page in pages for entry in page.items)
    assert list_keys(entries) == [f"top/{key}" for key in shown]
    assert (max(len(page.items) for page in pages), entries[1].size) == (2, len("data/top/a+b.jpg"))
    assert list_keys(files.list_folder("", "", 2).items) == ["top/"]
