"""Reads the evaluations' pages as the server renders them."""

from urllib.parse import parse_qs, urlsplit

from bs4 import BeautifulSoup

from curation.core.pages import REFUSAL_HEADER

MODELS = "/projects/local/models/"
HTMX = {"HX-Request": "true"}


def read(client, path, target=None, **parameters):
    headers = HTMX | {"HX-Target": target} if target else {}
    response = client.get(path if path.startswith("/") else MODELS + path, parameters, headers=headers, follow=True)
    assert (response.status_code, response.get(REFUSAL_HEADER)) == (200, None), response.text
    return BeautifulSoup(response.text, "html.parser")


def read_part(client, evaluation, part, **parameters):
    return read(client, f"evaluations/{evaluation.pk}/parts/{part}/", part, **parameters)


def words(element):
    return " ".join(element.get_text().split())


def follow_to_grid(client, link):
    """Return the query that a link opens in the grid, and whether the grid's tiles are objects or assets."""
    address = urlsplit(client.get(link["href"])["Location"] if "/objects/" in link["href"] else link["href"])
    assert address.path == "/projects/local/"
    parameters = parse_qs(address.query)
    return parameters["q"][0], "object" if parameters.get("mode") == ["objects"] else "asset"
