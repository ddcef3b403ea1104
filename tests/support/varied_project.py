"""A project whose fields hold every type of value, for tests that compare a page's numbers with queries."""

import random

import pytest


@pytest.fixture
def varied_client(project, client):
    """Return Django's client, signed in to a project of 50 assets with fields of every type, and two sets."""
    from django.contrib.auth.models import User

    from curation.sets.services import create_set
    from tests.support.queries import add_records

    rng = random.Random(0)

    def make_record(number):
        metadata = {
            "kind": rng.choice(["a", 'b "c"', "1"]),
            "tags": rng.sample("xyz", rng.randrange(3)),
            "mixed": rng.choice([1, True, "1", None]),
            "speed": round(rng.uniform(-5, 20), 1),
            "day": f"2024-{rng.randint(1, 9):02}-{rng.randint(1, 28):02}T23:30:00-02:00",
            "year": f"{rng.randint(1, 9998):04}-01-01",
            "second": f"2024-01-01 10:00:{number % 60:02}",
            "lat": rng.uniform(-80, 80),
            "lon": rng.uniform(-180, 180),
        }
        annotations = [
            {"label": rng.choice("pq"), "source": rng.choice(["ground_truth", "model"])}
            | {"bbox": [0, 0, 2 ** rng.randint(1, 10), rng.randint(1, 90)], "pose": rng.choice([1, 2, None])}
            for _ in range(rng.randrange(4))
        ]
        metadata = {key: value for key, value in metadata.items() if rng.random() < 0.9}
        return {"metadata": metadata, "annotations": annotations}

    add_records(project, ((number, make_record(number)) for number in range(50)))
    create_set(project, None, "with p", 'object(label = "p") or speed > 15', live=True)
    create_set(project, None, "slow", "speed < 3")
    client.force_login(User.objects.create(username="admin", is_superuser=True))
    return client
