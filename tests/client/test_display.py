"""What a notebook shows: contact sheets, and the reprs of the client's objects."""

import base64
import io
import warnings
from urllib.parse import parse_qs, urlsplit

import pytest
from bs4 import BeautifulSoup
from PIL import Image

from scenebox import InvalidInput, QueryError
from scenebox.clients import LabelingRound, PurgeReport, Report, SceneEngineClient
from scenebox.clients.transport import Transport

HOSTILE = "<script>x</script>"


def parse(shown):
    page = BeautifulSoup(shown._repr_html_(), "html.parser")
    assert not page.find("script")
    return page


def list_sizes(page):
    files = [base64.b64decode(each["src"].removeprefix("data:image/jpeg;base64,")) for each in page.select("img")]
    return [Image.open(io.BytesIO(file)).size for file in files]


def test_a_sheet_holds_its_pictures_and_overlays_and_no_secret(sec, ids, server, tmp_path):
    sec.add_annotation(ids[11], {"label": HOSTILE, "bbox": [0, 0, 3, 3]})
    sec.add_predictions("model", {ids[11]: [{"label": "bus", "bbox": [5, 5, 4, 4], "confidence": 0.5}]})
    sheet = sec.show(f'number > 3 or asset.name = "{HOSTILE}"', limit=2, sort="-number")
    page = parse(sheet)
    assert (sheet.ids, sheet.count, list_sizes(page)) == ([ids[11], ids[10]], 8, [(31, 16), (30, 16)])
    assert [(svg["viewbox"], len(svg.select("path"))) for svg in page.select("svg")] == [
        ("0 0 31 16", 2),
        ("0 0 30 16", 1),
    ]
    assert "2 of 8 assets" in page.text and "2 of 8 assets" in repr(sheet)
    assert all(link["href"].startswith(sheet.url) for link in page.select("a"))
    sheet.save(tmp_path / "sheet.html")
    assert server.token not in (tmp_path / "sheet.html").read_text()
    page = parse(sec.show("number = 11", predictions=True))
    assert (len(page.select(".predicted")), HOSTILE in page.text) == (1, True)


@pytest.mark.long
def test_a_sheet_shows_crops_and_versions_and_says_why_a_picture_is_missing(sec, ids, tmp_path):
    (tmp_path / "images/00.png").unlink()
    page = parse(sec.show("number < 2"))
    assert (len(page.select("img")), "No picture" in page.text) == (1, True)
    version = sec.commit_set(sec.create_set("some", "number > 9"))
    sec.delete_objects("number > 9")
    assert sec.show("number > 9", unit="object").count == 0
    page = parse(sec.show(unit="object", version=version))
    regions = [tuple(map(int, svg["viewbox"].split()[2:])) for svg in page.select("svg")]
    assert (list_sizes(page), [link.text for link in page.select("a")[1:]]) == (regions, ["car", "car"])
    with pytest.raises(QueryError):
        sec.show("number >")
    with pytest.raises(InvalidInput, match="200"):
        sec.show(limit=201)


def test_a_url_opens_the_matches_in_the_grid(sec, ids, server):
    query = 'number = 7 or asset.name = "a&b#é"'
    assert parse_qs(urlsplit(sec.url(query)).query) == {"q": [query]}
    grid = BeautifulSoup(server.browser().get(sec.url(query)).text, "html.parser")
    assert [tile["data-id"] for tile in grid.select(".tile")] == [ids[7]]


def test_reprs_are_helpful_and_escaped_and_ask_the_server_nothing(sec, ids, server, monkeypatch):
    sec.rename_labels({"car": HOSTILE})
    sec.add_predictions("model", {id_: [{"label": HOSTILE, "bbox": [1, 2, 8, 6], "confidence": 0.9}] for id_ in ids})
    version = sec.commit_set(sec.create_set("all", ""))
    stream, problems = sec.get_streamable_set(version), [{"path": HOSTILE, "reason": "Broken."}] * 1_000
    round_ = {"number": 3, "state": "out", "counts": {"to_review": 7}, "label_source": "a", "target": HOSTILE}
    with warnings.catch_warnings(action="ignore"):
        expected = [
            (sec, sec.url(), sec.url()),
            (SceneEngineClient("secret", "http://user:secret@127.0.0.1:9", HOSTILE), "127.0.0.1:9", HOSTILE),
            (stream, "all@v1: 12 samples", HOSTILE),
            (sec.evaluate("all", "model", name=HOSTILE), "AP 1.0", "1.0000"),
            (sec.split_set("all", {"a": 0.5, "b": 0.5}), "all-a", "50.0%"),
            (sec.leak_report("all", "all"), "asset.id", "Leaking assets: 12"),
            (sec.diff_versions(version, version), "0 added", "Relabelled"),
            (sec.verify(version), "0 lost", "Every original"),
            (sec.start_run(HOSTILE), HOSTILE, HOSTILE),
            (Report(added=1_200, problems=problems), "1,200 added", "and 980 more"),
            (PurgeReport(assets=3, problems=problems), "3 assets", HOSTILE),
            (LabelingRound(sec._transport, round_ | {"job": None, "warnings": []}), "7 to_review", HOSTILE),
        ]
    loader = stream.batches(4, shuffle=True)
    with monkeypatch.context() as patch:
        patch.delattr(Transport, "_send")
        for shown, in_text, in_html in expected:
            assert in_text in repr(shown) and len(repr(shown)) < 300
            assert in_html in parse(shown).text
            assert not any(secret in repr(shown) + shown._repr_html_() for secret in (server.token, "secret"))
        assert repr(loader) == "<NumpyLoader of all@v1: 12 samples in batches of 4, shuffled>"
