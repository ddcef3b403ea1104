"""What the pages for duplicates and embeddings refuse."""

import pytest

from tests.support.callers import signed_in, user

OUTLINE = "0 0 1 0 1 1"


@pytest.mark.parametrize(
    ("method", "path", "data", "message"),
    [
        ("post", "duplicates/enrich", {"enricher": ["sky"] * 51}, "no more than 50 elements"),
        ("post", "duplicates/keep-best", {"name": " "}, "Name: This field is required."),
        ("get", "similar", {"limit": "10001"}, "Limit: Ensure this value is less than or equal to 10000."),
        ("get", "similar", {"like": "a cat"}, "Example: Give an asset's id"),
        ("post", "similar/images", {}, "File: Choose an image."),
        ("post", "panel", {"panel": "weather"}, "This grid has no panel 'weather'."),
        ("post", "embeddings/compute", {"model": ""}, "Model: This field is required."),
        ("post", "embeddings/upload", {"name": "ours"}, "File: Choose a file."),
        ("post", "embeddings/delete", {"embeddings": "a\0"}, "Embeddings: Null characters are not allowed."),
        ("post", "embeddings/pick-diverse", {"name": "few", "count": "ten"}, "How many: A valid integer is required."),
        ("get", "map", {"colour": "a\0"}, "Colour: Null characters are not allowed."),
        ("post", "map/lasso", {"outline": "0 0 1 0 1 nan"}, "An outline has 3 to 500 corners."),
        ("post", "map/lasso", {"outline": f"{OUTLINE} 1"}, "An outline has 3 to 500 corners."),
        ("post", "map/save", {"outline": OUTLINE, "name": "few", "count": "x"}, "Count: Enter a whole number."),
    ],
)
def test_a_bad_value_is_refused_and_starts_nothing(project, method, path, data, message):
    client = signed_in(user(project, is_superuser=True))
    response = getattr(client, method)(f"/projects/local/{path}/", data, headers={"HX-Request": "true"})
    assert message in response.text
    assert (project.jobs.count(), project.sets.count()) == (0, 0)
