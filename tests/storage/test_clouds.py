"""What the real clouds do and their stand-ins do not. Requests go to a double on loopback, or are never sent."""

import io
import random
import time
from types import SimpleNamespace
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import pytest
import urllib3
from azure.core.exceptions import HttpResponseError
from azure.storage.blob import ContainerClient
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ClientError
from botocore.paginate import Paginator

from curation import storage
from curation.assets.signed_urls import UrlSigner, read_grant
from curation.storage import Credentials, s3_clients
from curation.storage.azure import _walk_folders
from scenebox import InvalidInput, NotFound, PermissionDenied, Unavailable
from scenebox_web import startup
from tests.support.aws import ACCESS_DENIED, DISABLED_KEY, EXPIRED_TOKEN, GLACIER, SSE_C, AwsDouble
from tests.support.containers import classified, jpeg, tar_bytes
from tests.support.images import streamed, write_images
from tests.support.tls import Authority


@pytest.fixture(autouse=True)
def fresh_clients(monkeypatch):
    """Keep clients from outlasting the environment that they were made in, and botocore from pausing."""
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    s3_clients._create_service.cache_clear()
    yield
    s3_clients._create_service.cache_clear()


@pytest.fixture
def aws():
    with AwsDouble() as double:
        yield double


@pytest.fixture
def without_keys(aws, monkeypatch, tmp_path):
    """Make the double the server's S3, and take the server's keys away."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", aws.url)


@pytest.fixture
def role(aws, without_keys, monkeypatch):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{aws.url}/role")


@pytest.fixture
def region_answers(monkeypatch):
    """Return a list of the statuses and regions with which AWS answers in turn. No request leaves the process."""
    answers = []

    def send(_, request):
        status, region = answers.pop(0)
        headers = {"x-amz-bucket-region": region} if region else {}
        return AWSResponse(request.url, status, headers, SimpleNamespace(stream=lambda: [b""]))

    monkeypatch.setattr("botocore.httpsession.URLLib3Session.send", send)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    return answers


def sign(bucket="bucket", **credentials):
    files = storage.open_storage(f"s3://{bucket}", credentials=Credentials(**credentials))
    url = files.presigned_url("a.jpg", 60)
    return url.partition("?")[0], parse_qs(urlsplit(url).query)["X-Amz-Credential"][0].split("/")[2]


def test_a_url_at_aws_names_the_host_of_its_buckets_region(region_answers):
    stockholm = ("https://bucket.s3.eu-north-1.amazonaws.com/a.jpg", "eu-north-1")
    assert sign(region="eu-north-1", **AwsDouble.KEYS) == stockholm
    region_answers += [(403, "eu-north-1"), (200, "eu-north-1"), (200, "eu-north-1")]
    assert sign() == sign() == sign(endpoint="https://s3.amazonaws.com", **AwsDouble.KEYS) == stockholm
    assert sign("with.dots") == ("https://s3.eu-north-1.amazonaws.com/with.dots/a.jpg", "eu-north-1")
    assert sign(endpoint="https://minio.test", **AwsDouble.KEYS)[0] == "https://minio.test/bucket/a.jpg"
    assert region_answers == []


def test_a_region_that_aws_could_not_tell_is_asked_for_again(region_answers):
    region_answers += [(503, "")] * 10
    with pytest.raises(Unavailable, match="503"):
        sign()
    region_answers[:] = [(200, "il-central-1")]
    assert sign() == ("https://bucket.s3.il-central-1.amazonaws.com/a.jpg", "il-central-1")


@pytest.mark.slow
def test_an_object_that_s3_will_not_give_is_a_problem_of_that_file_until_it_is_given(aws, sec):
    refusals = {"sse.jpg": SSE_C, "kms.jpg": DISABLED_KEY, "cold.jpg": GLACIER, "paid.jpg": ACCESS_DENIED}
    for seed, key in enumerate(["good.jpg", *refusals]):
        aws.put(key, jpeg(seed))
    aws.put("table.csv", b"file,a\ngood.jpg,1\n")
    aws.put("more.tar", tar_bytes(classified(9)))
    aws.refusals = refusals | {"table.csv": SSE_C, "more.tar": DISABLED_KEY}
    sec.add_source("s3://bucket", endpoint=aws.url, **aws.KEYS)
    report = sec.index("s3://bucket")
    reasons = {problem["path"]: problem["reason"] for problem in report.problems}
    assert (report.added, reasons.keys()) == (1, aws.refusals.keys())
    assert all(code in reasons[key] and message in reasons[key] for key, (_, code, message) in aws.refusals.items())
    advice = {"sse.jpg": "SSE-C", "kms.jpg": "KMS key", "cold.jpg": "Restore it", "paid.jpg": "Requester Pays"}
    assert all(words in reasons[key] for key, words in advice.items())
    assert [key for key, reason in reasons.items() if "Check its keys" in reason] == ["paid.jpg"]

    aws.refusals = {}
    report = sec.index("s3://bucket")
    assert (report.added, report.problems, sec.count("a = 1")) == (5, [], 1)


def test_a_head_request_gets_the_reason_too_and_expired_keys_are_no_fault_of_a_file(aws):
    aws.refusals = {"sse": SSE_C, "late": EXPIRED_TOKEN}
    for call in (aws.open().stat, aws.open().read):
        with pytest.raises(PermissionDenied, match="form of Server Side Encryption"):
            call("sse")
        with pytest.raises(Unavailable, match="The provided token has expired"):
            call("late")


def test_a_role_that_cannot_be_assumed_is_no_fault_of_a_file(aws):
    answer = {"Error": {"Code": "ExpiredTokenException"}, "ResponseMetadata": {"HTTPStatusCode": 400}}
    refusal = ClientError(answer, "AssumeRoleWithWebIdentity")
    with (
        mock.patch("botocore.credentials.Credentials.get_frozen_credentials", side_effect=refusal),
        pytest.raises(Unavailable, match="cannot get its role's keys"),
    ):
        aws.open().read("a")


def test_a_blob_under_a_customers_key_is_a_problem_of_that_file(aws):
    aws.is_public = True
    aws.refusals["a"] = (409, "BlobUsesCustomerSpecifiedEncryption", "The blob is encrypted with a customer's key.")
    with pytest.raises(PermissionDenied, match=r"BlobUsesCustomerSpecifiedEncryption.*is encrypted"):
        storage.open_storage("az://account/bucket", credentials=Credentials(aws.url)).read("a")


def test_a_requester_pays_bucket_is_read_once_the_server_agrees_to_pay(aws, monkeypatch):
    aws.put("a", b"paid")
    aws.requester_pays = True
    with pytest.raises(PermissionDenied, match="Requester Pays bucket, name it in SCENEBOX_S3_REQUESTER_PAYS"):
        aws.open().check()
    monkeypatch.setenv("SCENEBOX_S3_REQUESTER_PAYS", "other, bucket")
    files = aws.open()
    assert [(files.read(entry.key)[0], files.stat(entry.key).size) for entry in files.list()] == [(b"paid", 4)]
    assert files.presigned_url("a", 60) is None


@pytest.mark.parametrize("root", ["s3://bucket", "az://account/bucket"])
def test_a_tls_fault_in_a_body_is_retried(root, tmp_path, monkeypatch):
    authority, content = Authority(tmp_path), random.Random(0).randbytes(3 * 2**20)
    for name in ("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, str(authority.path))
    with AwsDouble(authority.server_context) as aws:
        aws.put("a", content)
        aws.is_public = True
        files = storage.open_storage(root, credentials=Credentials(aws.url))
        aws.broken_bodies = 2
        assert files.read("a")[0] == content
        aws.broken_bodies = 1
        assert (files.read_range("a", 5, 100), aws.broken_bodies) == (content[5:105], 0)
        aws.broken_bodies = 100
        with pytest.raises(Unavailable, match="broke off"):  # A job tries again after this error.
            files.fetch("a")


def test_a_server_without_keys_reads_a_public_bucket_and_looks_for_a_role_again(aws, without_keys, monkeypatch):
    aws.put("a", b"open")
    aws.is_public = True
    files = storage.open_storage("s3://bucket")
    assert [files.read(entry.key)[0] for entry in files.list()] == [b"open"]
    assert urllib3.request("GET", files.presigned_url("a", 60)).data == b"open"

    aws.is_public = False
    monkeypatch.setattr(s3_clients, "_KEYLESS_SECONDS", -1)
    with pytest.raises(PermissionDenied, match="not public, and there are no credentials"):
        files.check()
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{aws.url}/role")
    assert files.read("a")[0] == b"open"


@pytest.mark.slow
def test_a_manifest_expires_with_the_roles_keys(aws, role, sec, settings, tmp_path):
    settings.SCENEBOX_STORE = "s3://bucket/store"
    write_images(tmp_path / "images", 2)
    sec.index(tmp_path / "images", set_id="all")
    streamable_set = sec.get_streamable_set("all")
    assert len(streamed(streamable_set)) == 2
    manifest = streamable_set._source.handle.manifest
    assert [manifest.expires_at] == list(aws.role_expiries.values())
    assert {int(parse_qs(urlsplit(url).query)["X-Amz-Expires"][0]) <= 3_600 for url in manifest.urls.values()} == {True}


def test_the_earliest_keys_decide_and_the_servers_own_links_last_their_full_time(aws, role, settings):
    settings.SCENEBOX_STORE = "s3://bucket/store"
    aws.role_seconds = 200  # botocore replaces such keys at each use.
    signer = UrlSigner("http://server")
    token = parse_qs(urlsplit(signer.stored("a")).query)["X-Amz-Security-Token"][0]
    aws.role_seconds = 3_600
    signer.stored("b")
    assert signer.expires_at <= aws.role_expiries[token] < UrlSigner("http://server").expires_at
    assert read_grant(*signer.redirecting("a").split("/")[-2:])["until"] > time.time() + 11 * 3_600


def test_a_session_of_unknown_length_is_promised_a_quarter_of_an_hour(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "pasted")
    now = time.time()
    assert now + 899 <= storage.open_storage("s3://bucket").get_url_expiry(int(now) + 9_000) <= time.time() + 900


def test_a_store_that_refuses_signed_urls_stops_the_start(aws, settings):
    settings.SCENEBOX_STORE = "s3://bucket"
    settings.SCENEBOX_STORE_LOGIN = Credentials(aws.url, "http://127.0.0.1:9", **aws.KEYS)
    aws.put("marker", b"here")
    startup.check_signed_url("marker")
    aws.url_refusal = (400, "AuthorizationQueryParametersError", "the region 'us-east-1' is wrong")
    with pytest.raises(InvalidInput, match=r"cannot be used.*'us-east-1' is wrong\. Check the region") as caught:
        startup.check_signed_url("marker")
    assert "X-Amz" not in str(caught.value)


def test_a_directory_bucket_is_refused_by_name_and_an_unordered_listing_raises(aws, sec):
    with pytest.raises(InvalidInput, match="fast--usw2-az1--x-s3 is a directory bucket"):
        sec.add_source("s3://fast--usw2-az1--x-s3/data", endpoint=aws.url, **aws.KEYS)
    for seed, key in enumerate(["b.jpg", "a.jpg"]):
        aws.put(key, jpeg(seed))
    aws.order = list
    sec.add_source("s3://bucket", endpoint=aws.url, **aws.KEYS)
    with pytest.raises(InvalidInput, match=r"'a\.jpg' came after 'b\.jpg'"):
        sec.index("s3://bucket")


@pytest.mark.slow
def test_an_overwritten_original_is_found_by_its_generation_at_google(aws, sec):
    aws.is_google = True
    aws.put("a.jpg", jpeg(1))
    sec.add_source("gs://bucket", endpoint=aws.url, **aws.KEYS)
    sec.index("gs://bucket", set_id="all")
    sec.commit_set("all")
    aws.put("a.jpg", jpeg(2))
    found = sec.verify("all@v1")
    assert (len(found.overwritten), found.lost) == (1, [])
    assert len(streamed(sec.get_streamable_set("all@v1"))) == 1
    with pytest.raises(NotFound):
        aws.open("gs://bucket").at_version("null")


def test_seaweedfs_is_listed_in_byte_order_over_many_pages(s3, monkeypatch):
    names = ["a", "b-1/x", "b-1/y.z", "b-1/y/z", "b.jpg", "b.png", "b/1", "b/2", "b/3/x", "b0", "c/d/e", "c0/x", "c1/x"]
    files = storage.open_storage(f"s3://{s3.new_bucket()}/data", credentials=Credentials(s3.url, **s3.KEYS))
    for name in names:
        files.write(name, io.BytesIO(b"x"))
    paginate = Paginator.paginate
    monkeypatch.setattr(Paginator, "paginate", lambda *self, **params: paginate(*self, **params, MaxKeys=2))
    for at, after in enumerate(["", *names]):
        assert [entry.key for entry in files.list("", after)] == names[at:]


@pytest.mark.parametrize("has_folders", [False, True])
def test_a_resumed_listing_at_azure_is_not_sent_what_came_before(azure, has_folders):
    root = f"az://{azure.ACCOUNT}/{azure.new_container()}/data"
    files = storage.open_storage(root, credentials=Credentials(azure.url, secret=azure.KEY))
    for name in ("0/first", "1/first", "1/second", "1/third"):
        files.write(name, io.BytesIO(b"x"))
    bodies, send = [], urllib3.HTTPResponse.stream

    def record(*arguments, **options):
        for part in send(*arguments, **options):
            bodies.append(part)
            yield part

    with (
        mock.patch.object(ContainerClient, "get_account_information", return_value={"is_hns_enabled": has_folders}),
        mock.patch.object(urllib3.HTTPResponse, "stream", record),
    ):
        assert [entry.key for entry in files.list("", "1/second")] == ["1/third"]
    assert (b"third" in b"".join(bodies), b"first" in b"".join(bodies)) == (True, False)


def test_a_data_lake_that_refuses_a_start_is_listed_without_one():
    refusal = HttpResponseError()
    refusal.status_code = 400
    client = mock.Mock(**{"walk_blobs.side_effect": [refusal, [blob := SimpleNamespace(name="data/c")]]})
    assert list(_walk_folders(client, "data/", "data/b.jpg")) == [blob]
    assert client.walk_blobs.call_args_list == [mock.call("data/", start_from="data/b"), mock.call("data/")]
