from bs4 import BeautifulSoup

from tests.support.callers import signed_in, user
from tests.support.queries import add_records


def test_the_grid_is_sorted_by_the_matching_objects_and_shows_their_scores(project):
    records = [
        {"annotations": [{"label": "chair", "confidence": chair}, {"label": "table", "confidence": table}]}
        for chair, table in ((0.2, 0.99), (0.9, 0.1), (0.6, 0.5))
    ]
    ids = add_records(project, enumerate(records))
    address = {"q": 'object(label = "chair")', "sort": "-object.confidence"}
    page = BeautifulSoup(signed_in(user(project, "viewer")).get("/projects/local/", address).text, "html.parser")
    assert [(int(tile["data-id"]), tile.select_one(".quiet").text) for tile in page.select(".tile")] == [
        (ids[1], "object.confidence: 0.9"),
        (ids[2], "object.confidence: 0.6"),
        (ids[0], "object.confidence: 0.2"),
    ]
