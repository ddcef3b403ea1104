"""What callers can reach, beyond the table of routes, and how requests are refused."""

import re
import time
from datetime import timedelta
from unittest import mock

import pytest
from django.core.management import call_command
from django.test import Client
from django.utils import timezone
from rest_framework.response import Response
from rest_framework.test import APIRequestFactory
from rest_framework.views import APIView

from curation.accounts.models import ApiToken
from curation.accounts.services import create_project, issue_sign_in_code, issue_token
from curation.browse.tiles import ThumbnailUrls
from curation.indexing.services import add_unprobed
from curation.sets.services import create_set
from tests.support.callers import api_calls, call, routes, signed_in, url_of, user, with_token
from tests.support.images import write_image


@pytest.mark.slow
def test_an_outsider_cannot_tell_that_a_project_exists(project):
    outsider = user(create_project("elsewhere"), "curator", is_staff=True)
    api, browser = with_token(outsider), signed_in(outsider)
    for method, url in api_calls():
        if "/local/" in url:
            status, error = call(api, method, url)
            assert (status, error["message"][:19]) == (404, "There is no project"), url
    for route, _ in routes():
        if route.startswith("projects/"):
            assert {browser.get(url_of(route)).status_code, browser.post(url_of(route)).status_code} == {404, 405}
    assert [entry["name"] for entry in api.get("/api/v1/projects/").json()["results"]] == ["elsewhere"]
    assert browser.get("/admin/")["Location"].startswith("/admin/login/")


def test_a_curator_cannot_look_outside_the_sources_from_a_page(project, tmp_path):
    curator = signed_in(user(project, "curator"))
    for page in ("test", "index"):
        assert curator.post(f"/projects/local/data/{page}/", {"source": tmp_path}).status_code == 403
    assert "Connected" in curator.post("/projects/local/data/test/", {"source": tmp_path / "source"}).text


def test_only_an_administrator_makes_the_server_read_a_new_place(project, tmp_path):
    (tmp_path / "source" / "inner").mkdir()
    curator, index = with_token(user(project, "curator")), "/api/v1/projects/local/index/"
    assert call(curator, "post", index, {"source": f"{tmp_path}/source/inner"})[0] == 202
    for place in (tmp_path, tmp_path / "source" / "..", "/no/such/place", "s3://bucket/prefix"):
        assert call(curator, "post", index, {"source": str(place)})[0] == 403
    assert call(curator, "post", "/api/v1/projects/local/sources/", {"uri": str(tmp_path)})[0] == 403
    assert call(curator, "post", "/api/v1/projects/", {"name": "mine"})[0] == 403
    assert project.sources.count() == 1


def test_a_curator_cannot_index_the_frames_in_the_store(project, tmp_path):
    (frames := tmp_path / "store" / "projects" / str(project.pk) / "frames").mkdir(parents=True)
    project.sources.create(uri=str(frames))
    curator = with_token(user(project, "curator"))
    status, error = call(curator, "post", "/api/v1/projects/local/index/", {"source": str(frames)})
    assert (status, "own store" in error["message"]) == (400, True)


def test_only_an_administrator_evicts_shards_or_brings_in_a_new_model(project):
    curator, base = with_token(user(project, "curator")), "/api/v1/projects/local"
    assert call(curator, "post", f"{base}/evictions/", {"version": "a@v1"})[0] == 403
    refused = project.jobs.create(kind="evict", state="failed")
    assert call(curator, "post", f"{base}/jobs/{refused.pk}/retry/")[0] == 403
    for status in (403, 202):
        assert call(curator, "post", f"{base}/compute-embeddings/", {"model": "/models/ours"})[0] == status
        project.spaces.get_or_create(name="ours", model="/models/ours")


def test_ids_of_another_project_lead_nowhere(project, tmp_path):
    [asset_id] = add_unprobed(project, [{"uri": f"{tmp_path}/source/a.jpg", "metadata": {"only_theirs": 1}}])["ids"]
    create_set(project, None, "theirs", query="")
    member = user(create_project("other"), "curator")
    api, base = with_token(member), "/api/v1/projects/other"
    assert call(api, "get", f"{base}/assets/{asset_id}/")[0] == 404
    assert call(api, "post", f"{base}/asset-urls/", {"ids": [asset_id]})[0] == 404
    assert call(api, "post", f"{base}/count/", {"query": 'in_set("theirs")'})[0] == 400
    assert call(api, "post", f"{base}/facets/", {"fields": ["only_theirs"]})[0] == 400
    assert "only_theirs" not in api.post(f"{base}/complete/", {"query": "only"}, "application/json").text
    assert call(api, "post", f"{base}/embeddings/", {"name": "a", "ids": [asset_id], "vectors": [[1, 2]]})[0] == 404
    browser, dashboard = signed_in(member), project.dashboards.create(name="theirs")
    job = project.jobs.create(kind="index", title="theirs")
    project.rounds.create(number=1, account=project.vendor_accounts.create(name="theirs"), schema_content={})
    assert (
        call(api, "get", f"{base}/rounds/1/items/")[0] == browser.get("/projects/other/labeling/1/").status_code == 404
    )
    for page in ("", "original", "thumbnail", "picture", "points"):
        assert browser.get(f"/projects/other/assets/{asset_id}/{page}").status_code == 404
    for page in (f"dashboards/{dashboard.pk}/", f"jobs/{job.pk}/", f"jobs/{job.pk}/parts/1", "sets/theirs/"):
        assert browser.get(f"/projects/other/{page}").status_code == 404
    assert "Tag 0 assets" in browser.post("/projects/other/dialogs/tag/", {"ids": asset_id}).text


def test_a_thumbnails_link_serves_one_picture_for_a_while_and_then_only_members(project, tmp_path, client, settings):
    [asset_id] = add_unprobed(project, [{"uri": str(write_image(tmp_path / "source" / "a.jpg"))}])["ids"]
    link = ThumbnailUrls(project).url({"id": asset_id})
    assert client.get(link)["Content-Type"] == "image/jpeg"
    assert client.get(link.replace(f".{asset_id}.", f".{asset_id}0.")).status_code == 403
    member, outsider = signed_in(user(project, "viewer")), signed_in(user(project))
    with mock.patch("time.time", return_value=time.time() + settings.SCENEBOX_URL_TTL + 1):
        assert [each.get(link, follow=True).status_code for each in (client, outsider, member)] == [403, 404, 200]


def test_a_view_that_declares_nothing_refuses_everybody(project):
    class Forgetful(APIView):
        def get(self, request):
            return Response({})

    secret = issue_token(ApiToken(user=user(project, is_superuser=True), name="t"))
    assert Forgetful.as_view()(APIRequestFactory().get("/", HTTP_AUTHORIZATION=f"Bearer {secret}")).status_code == 403


def test_tokens_are_stored_hashed_and_can_end(project):
    owner = user(project, "curator")
    secret = issue_token(ApiToken(user=owner, name="t"))
    assert secret[10:] not in str(ApiToken.objects.values().get())
    ended = [with_token(owner, revoked=True), with_token(owner, expires_at=timezone.now() - timedelta(seconds=1))]
    ended += [with_token(user(project, "curator", is_active=False)), Client(headers={"Authorization": "Bearer é"})]
    assert [call(client, "get", "/api/v1/projects/")[0] for client in ended] == [401] * 4


def test_a_sign_in_link_works_once(project):
    link = f"/sign-in/{issue_sign_in_code(user(project, 'viewer'))}/"
    assert Client().head(link).status_code == 405  # A link preview must not use it up.
    assert Client().get(link, follow=True).request["PATH_INFO"] == "/projects/local/"
    assert "has been used" in Client().get(link, follow=True).text


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{", 400, "Not valid JSON"),
        (b"[]", 400, "JSON object"),
        (b"[" * 100_000, 400, "nested too deeply"),
        (b'{"query": {}}', 400, "query: Not a valid string"),
        (b'{"qeury": "a = 1"}', 400, "qeury: There is no such field"),
        (b'{"query": "\\u0000"}', 400, "Null characters"),
        (b" " * (64 * 2**20 + 1), 413, "at most 67,108,864 bytes"),
    ],
    ids=range(7),
)
def test_bad_requests_all_get_the_one_error_shape(project, body, status, words):
    answer = with_token(user(project, "viewer")).post("/api/v1/projects/local/count/", body, "application/json")
    assert (answer.status_code, set(answer.json()["error"])) == (status, {"code", "message", "details"})
    assert words in answer.json()["error"]["message"]


@pytest.mark.parametrize("depth", [900, 1_000, 1_010, 1_100])
def test_nesting_near_the_parsers_own_limits_is_refused_as_bad_input(project, tmp_path, depth):
    project.sources.create(uri=str(tmp_path))
    body = f'{{"probe": false, "records": [{{"uri": "{tmp_path}/a.jpg", "metadata": {"[" * depth}{"]" * depth}}}]}}'
    answer = with_token(user(project, "curator")).post("/api/v1/projects/local/assets/", body, "application/json")
    assert answer.status_code == 400
    assert re.search("nested too deeply|must be a JSON object", answer.json()["error"]["message"])


def test_lists_are_paged(project):
    for number in range(5):
        create_set(project, None, f"set {number}")
    client, url, pages = with_token(user(project, "viewer")), "/api/v1/projects/local/sets/?limit=2", []
    while url:
        page = client.get(url).json()
        pages.append([entry["id"][-1] for entry in page["results"]])
        url = page["next"]
    assert pages == [["0", "1"], ["2", "3"], ["4"]]
    assert call(client, "get", "/api/v1/nothing/")[1]["code"] == "not_found"


@pytest.mark.slow
def test_the_schema_is_valid_and_covers_every_call(project, tmp_path):
    call_command("spectacular", validate=True, fail_on_warn=True, file=tmp_path / "schema.yaml")
    paths = with_token(user(project)).get("/api/v1/schema/").json()["paths"]
    assert sum(map(len, paths.values())) == len(list(api_calls()))


def test_the_migrations_match_the_models(db):
    call_command("makemigrations", check=True, dry_run=True, verbosity=0)
