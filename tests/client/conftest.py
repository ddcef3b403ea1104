import pytest

from tests.support.images import write_image


@pytest.fixture
def ids(sec, tmp_path):
    """Add 12 images whose field `number` counts from 0, and which are 20 pixels wider than that. Each has a car."""
    paths = [write_image(tmp_path / f"images/{number:02}.png", number, (20 + number, 16)) for number in range(12)]
    sec.add_source(tmp_path / "images")
    car = {"label": "car", "bbox": [1, 2, 8, 6]}
    return sec.add_assets(
        {"uri": path, "metadata": {"number": number}, "annotations": [car]} for number, path in enumerate(paths)
    )
