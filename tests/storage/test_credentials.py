"""Sources with an endpoint and keys of their own. The server's own S3 endpoint here is a closed port."""

import io
from datetime import UTC, datetime, timedelta

import pytest
import urllib3
from azure.storage.blob import generate_container_sas

from curation import storage
from curation.accounts.models import AuditEntry
from curation.accounts.services import create_project
from curation.assets.models import Source
from curation.assets.sources import open_source
from scenebox import InvalidInput, PermissionDenied
from tests.support.callers import call, signed_in, user, with_token
from tests.support.gate import Gate
from tests.support.images import streamed, write_coco, write_images
from tests.support.media import write_video
from tests.support.server import Server

SOURCES = "/api/v1/projects/local/sources/"


def upload(folder, root, credentials):
    files = storage.open_storage(root, credentials=storage.clean_credentials(root, **credentials))
    for path in folder.iterdir():
        files.write(f"inner/{path.name}", io.BytesIO(path.read_bytes()))


def get_original_url(sec):
    first = next(sec.search('asset.name = "0000.jpg"'))["id"]
    return sec.get_asset_manager().get_url_in_batch([first])[first]


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["s3", "azure", *(pytest.param(kind, marks=pytest.mark.long) for kind in ("gs", "azure signature"))]
)
def test_a_source_is_indexed_shown_and_streamed_with_its_own_keys(kind, request, sec, tmp_path):
    if kind.startswith("azure"):
        azure = request.getfixturevalue("azure")
        container = azure.new_container()
        root, credentials = f"az://{azure.ACCOUNT}/{container}/data", {"endpoint": azure.url, "secret": azure.KEY}
    else:
        s3 = request.getfixturevalue("s3")
        root, credentials = f"{kind}://{s3.new_bucket()}/data", {"endpoint": s3.url, **s3.KEYS}
    [first, *_] = write_images(tmp_path, 3)
    write_coco(tmp_path / "labels.json", {"0001.jpg": [{"bbox": [1, 2, 3, 4]}]})
    upload(tmp_path, root, credentials)
    if kind == "azure signature":
        expiry = datetime.now(UTC) + timedelta(hours=1)
        credentials["secret"] = "?" + generate_container_sas(
            azure.ACCOUNT, container, azure.KEY, permission="rl", expiry=expiry
        )

    sec.add_source(root, **credentials)
    report = sec.index(f"{root}/inner", set_id="all")
    assert (report.added, report.annotations, report.problems) == (3, 1, [])
    assert sec.index(f"{root}/inner").unchanged == len(streamed(sec.get_streamable_set("all"))) == 3
    url = get_original_url(sec)
    assert urllib3.request("GET", url).data == first.read_bytes()
    # A signature for the whole container must not reach viewers, so those originals go through the server.
    assert url.startswith(credentials["endpoint"]) == (kind != "azure signature")


@pytest.mark.long
def test_with_the_store_on_azure_the_servers_disk_keeps_no_media(azure, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    write_images(tmp_path / "files", 3)
    write_video(tmp_path / "files" / "clip.mp4", frames=3)
    root = f"az://{azure.ACCOUNT}/{azure.new_container()}"
    upload(tmp_path / "files", root, {"secret": azure.connection_string})
    settings = {"SCENEBOX_STORE": f"{root}/store", "AZURE_STORAGE_CONNECTION_STRING": azure.connection_string}
    with Server(tmp_path / "data", TMPDIR=str(temporary), **settings) as server:
        sec = server.client()
        assert sec.index(root).added == 4
        assert sec.extract_frames("", fps=None).added == 3
        assert sec.index(root).added == 0
        images = sec.get_streamable_set(query='asset.type = "image"')
        assert len(streamed(images)) == 6
        assert all(url.startswith(azure.url) for url in images.shard_urls())
        browser = server.browser()
        for asset in sec.search():
            assert (
                browser.get(f"{server.url}/projects/default/assets/{asset['id']}/thumbnail").content[:2] == b"\xff\xd8"
            )
        sec.export_set(images.version, "coco", tmp_path / "export")
        kept = [path for folder in (server.data_dir, temporary) for path in folder.rglob("*") if path.is_file()]
        outside_database = [path.read_bytes() for path in kept if "database" not in path.parts]
    assert outside_database
    assert not [content for content in outside_database if b"JFIF" in content or b"ftyp" in content]
    store = storage.open_storage(
        f"{root}/store", credentials=storage.clean_credentials(root, secret=azure.connection_string)
    )
    assert {entry.key.split("/")[2] for entry in store.list("projects/")} >= {"frames", "shards", "thumbnails"}


def test_a_secret_is_encrypted_never_shown_and_replaced_only_by_one_that_works(project, s3):
    administrator, root = user(project, "administrator"), f"s3://{s3.new_bucket()}/data"
    api, credentials = with_token(administrator), {"uri": root, "endpoint": s3.url, **s3.KEYS}
    assert call(api, "post", SOURCES, credentials)[0] == 201
    assert call(api, "post", SOURCES, credentials | {"secret": "wrong"})[0] == 403
    assert call(api, "post", SOURCES, {"uri": root})[0] == 201
    open_source(project.pk, root).check()
    dialog = f"/projects/local/data/sources/{project.sources.get(uri=root).pk}/keys/"
    shown = [api.get(SOURCES).text, signed_in(administrator).get(dialog).text]
    for text in [*shown, str(list(Source.objects.values())), str(list(AuditEntry.objects.values()))]:
        assert s3.url in text
        assert s3.KEYS["secret"] not in text


def test_stored_keys_go_to_no_other_host_or_project_and_curators_name_none(project, s3):
    root = f"s3://{s3.new_bucket()}/data"
    api = with_token(user(project, "administrator"))
    call(api, "post", SOURCES, {"uri": root, "endpoint": s3.url, **s3.KEYS})
    with Gate(s3.url) as other_host:
        for page in ("test", "index"):
            body = {"source": root, "endpoint": other_host.url}
            assert signed_in(user(project, "curator")).post(f"/projects/local/data/{page}/", body).status_code == 403
        assert other_host.last_request == b""
        assert call(api, "post", SOURCES, {"uri": root, "endpoint": other_host.url})[0] == 403
        assert other_host.last_request.startswith(b"GET")
        assert b"Authorization" not in other_host.last_request
    stranger = with_token(user(create_project("other"), "administrator"))
    for body in ({}, {"endpoint": s3.url}):
        assert call(stranger, "post", "/api/v1/projects/other/sources/", {"uri": root, **body})[0] == 403


@pytest.mark.parametrize(
    "typed",
    [
        "az://account/photos/a b/",
        "AZ://account/photos/a b",
        "https://account.blob.core.windows.net/photos/a%20b",
        "abfss://photos@account.dfs.core.windows.net/a b",
        "wasbs://photos@account.blob.core.windows.net/a b/",
    ],
)
def test_an_address_in_azure_has_one_spelling(typed):
    assert storage.canonical_root(typed) == "az://account/photos/a b"


@pytest.mark.parametrize(
    ("root", "typed", "words"),
    [
        ("az://photos", {}, "az://account/container/prefix"),
        ("https://account.blob.core.windows.net/photos?sv=1&sig=PRIVATE", {}, "belongs in the source's secret"),
        ("az://account/photos/a?sv=1&sig=PRIVATE", {}, "belongs in the source's secret"),
        ("s3://bucket//theirs", {}, "two slashes"),
        ("/data", {"secret": "PRIVATE"}, "is a folder"),
        ("s3://bucket", {"secret": "PRIVATE"}, "both the key id and the secret"),
        ("s3://bucket", {"region": "eu-west-1"}, "also needs"),
        ("s3://bucket", {"endpoint": "minio:9000"}, "as in https://"),
        ("s3://bucket", {"endpoint": "https://me:PRIVATE@host"}, "without a password"),
        ("s3://bucket", {"key_id": "a", "secret": "PRIVATE\nkey"}, "has a space"),
        ("az://account/photos", {"secret": "AccountName=other;AccountKey=PRIVATE"}, "not for the account"),
    ],
)
def test_what_cannot_work_is_refused_by_its_cause(root, typed, words):
    with pytest.raises(InvalidInput, match=words) as caught:
        storage.clean_credentials(storage.canonical_root(root), **typed)
    assert "PRIVATE" not in str(caught.value)


def test_pasted_keys_lose_their_spaces_and_google_is_asked_at_its_own_host():
    credentials = storage.clean_credentials("gs://bucket", key_id=" GOOG1 ", secret="secret\r\n")
    url = storage.open_storage("gs://bucket", credentials=credentials).presigned_url(
        "a.jpg", 60
    )  # Signing sends nothing.
    assert url.startswith("https://storage.googleapis.com/bucket/a.jpg?")
    assert "Credential=GOOG1%2F" in url and "%2Fauto%2F" in url


@pytest.mark.parametrize(
    "typed",
    [
        "DefaultEndpointsProtocol=https;AccountName=account;AccountKey=a2V5==;EndpointSuffix=core.windows.net",
        '"accountname=account; accountkey=a2V5==;\r\n EndpointSuffix=core.windows.net;"\n',
        "BlobEndpoint=https://account.blob.core.windows.net/;AccountKey=a2V5==",
    ],
)
def test_a_connection_string_means_the_same_however_it_is_pasted(typed):
    expected = storage.Credentials("https://account.blob.core.windows.net", secret="a2V5==")
    assert storage.clean_credentials("az://account/photos", secret=typed) == expected


def test_a_public_container_needs_no_secret_and_a_private_one_says_so(azure):
    root, credentials = (
        f"az://{azure.ACCOUNT}/{azure.new_container(public_access='container')}",
        storage.Credentials(azure.url),
    )
    azure.client.get_blob_client(root.rpartition("/")[2], "a").upload_blob(b"open")
    assert [entry.key for entry in storage.open_storage(root, credentials=credentials).list()] == ["a"]
    with pytest.raises(PermissionDenied, match="Check its secret"):
        storage.open_storage(f"az://{azure.ACCOUNT}/{azure.new_container()}", credentials=credentials).check()
