"""Manifests are signed, and the URLs of their files are signed when they are needed."""

import base64
import json

import pytest
import urllib3
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from curation.assets.signed_urls import UrlSigner
from scenebox import IntegrityError, InvalidInput
from scenebox.clients import SceneEngineClient
from scenebox.loader import StreamableSet, handle
from streaming import manifests, media
from tests.streaming.helpers import pack_in_format_1
from tests.support.images import streamed, write_images
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def test_an_altered_manifest_is_refused(server, sec, files, tmp_path):
    path = tmp_path / "manifest"
    sec.get_streamable_set("s").save_manifest(path)
    assert len(streamed(StreamableSet.from_manifest(path, sec.public_key()))) == 200

    header, payload, signature = path.read_text().split(".")
    fewer = json.loads(base64.urlsafe_b64decode(payload + "==")) | {"samples": 199}
    altered, unsigned = (base64.urlsafe_b64encode(json.dumps(p).encode()).decode() for p in (fewer, {"alg": "none"}))
    for text in (f"{header}.{altered.rstrip('=')}.{signature}", f"{unsigned.rstrip('=')}.{payload}.", "", "é"):
        path.write_text(text)
        with pytest.raises(IntegrityError, match="altered"):
            StreamableSet.from_manifest(path, sec.public_key())

    pem = (serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    other_key = Ed25519PrivateKey.generate().public_key().public_bytes(*pem).decode()
    with pytest.raises(IntegrityError, match="another key"):
        SceneEngineClient(server.token, server.url, sec.project, public_key=other_key).get_streamable_set("s")


def test_signed_urls_serve_ranges_and_nothing_else(sec, files):
    first, second, *_ = sec.get_streamable_set("s").shard_urls()
    whole = urllib3.request("GET", first).data
    for wanted, part in (("10-19", whole[10:20]), ("100-", whole[100:]), ("-7", whole[-7:]), ("5-99999999", whole[5:])):
        answer = urllib3.request("GET", first, headers={"Range": f"bytes={wanted}"})
        assert (answer.status, answer.data) == (206, part)
    assert urllib3.request("GET", first, headers={"Range": f"bytes={len(whole)}-"}).status == 416
    assert urllib3.request("GET", first.rpartition("/")[0] + "/" + second.rpartition("/")[2]).status == 403
    assert urllib3.request("GET", first.replace("/files/e", "/files/f")).status == 403


def test_urls_expire_and_the_loader_renews_them(sec, settings, tmp_path):
    write_images(tmp_path / "images", 20)
    sec.index(tmp_path / "images")
    usual_seconds = settings.SCENEBOX_URL_TTL
    settings.SCENEBOX_URL_TTL = 1
    streamable_set = sec.get_streamable_set(query="")
    url = streamable_set.shard_urls()[0]
    settings.SCENEBOX_URL_TTL = usual_seconds
    wait_until(lambda: urllib3.request("GET", url).status != 200, "the URL to expire")
    assert urllib3.request("GET", url).json()["error"]["message"] == "This link has expired."
    assert len(streamed(streamable_set)) == 20


def test_arguments_are_checked(sec, files):
    with pytest.raises(InvalidInput, match="either set_id or query"):
        sec.get_streamable_set()
    with pytest.raises(InvalidInput, match="compression"):
        sec.get_streamable_set("s", compression="zip")


@pytest.mark.parametrize("format", [1, 2])
def test_no_request_signs_a_url_for_every_shard(server, sec, files, tmp_path, monkeypatch, format):
    monkeypatch.setattr(media, "MAX_SHARD_SAMPLES", 20)
    monkeypatch.setattr(manifests, "_MAX_URLS_IN_MANIFEST", 2)
    monkeypatch.setattr(handle, "MAX_FILE_URLS_PER_REQUEST", 3)
    pack_in_format_1(server, sec, "s") if format == 1 else sec.get_streamable_set("s")
    signers, stored = [], UrlSigner.stored
    monkeypatch.setattr(UrlSigner, "stored", lambda signer, key: signers.append(signer) or stored(signer, key))
    streamable_set = sec.get_streamable_set("s")
    assert len(signers) <= 3
    assert len(streamed(streamable_set)) == 200
    assert len(signers) >= 8 and max(map(signers.count, signers)) <= 3

    streamable_set.save_manifest(tmp_path / "manifest")
    assert len(streamed(StreamableSet.from_manifest(tmp_path / "manifest", sec.public_key()))) == 200
    assert len(streamable_set.shard_urls()) == 8


def test_urls_are_signed_only_for_the_projects_own_files(server, sec, files):
    name = sec.get_streamable_set("s").shard_urls()[0].rpartition("/")[2]
    request = {"names": [name, "../snapshots/x.parquet"]}
    assert list(server.api("POST", f"projects/{sec.project}/file-urls/", json=request).json()["urls"]) == [name]
    assert server.api("POST", "projects/default/file-urls/", json=request).json() == {"urls": {}}


def test_an_older_client_gets_redirects_past_a_number_of_shards(server, sec, files, monkeypatch):
    pack_in_format_1(server, sec, "s")
    monkeypatch.setattr(manifests, "_MAX_PRESIGNED_SHARDS", 3)
    presigned = []

    def presign(store, key, seconds):
        presigned.append(key)
        return UrlSigner(server.url).grant("file", {"key": key}, "in-the-bucket")

    monkeypatch.setattr("curation.storage.Storage.presigned_url", presign)
    signed = server.api("POST", f"projects/{sec.project}/streamable-sets/", json={"set_id": "s"}).json()["manifest"]
    assert len(presigned) == 3 + 1
    assert len(streamed(StreamableSet(signed, sec.public_key()))) == 200
    assert len(set(presigned)) == 8 + 1
