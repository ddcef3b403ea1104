"""The fixtures of tests that span many apps: a cluster, a project with one of everything, and the API's schema."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.renderers import OpenApiJsonRenderer

from tests.e2e.sample_project import fill_project
from tests.support.cluster import Cluster
from tests.support.gate import Gate
from tests.support.images import write_coco, write_images
from tests.support.vendors.segments import SegmentsDouble

_numbers = itertools.count()


@pytest.fixture(scope="module")
def gate(s3):
    with Gate(s3.url) as running:
        yield running


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory, postgres, s3, gate):
    settings = {
        "AWS_ENDPOINT_URL": gate.url,
        "SCENEBOX_S3_PUBLIC_ENDPOINT": s3.url,
        "SCENEBOX_STORE": f"s3://{s3.new_bucket()}/store",
        "SCENEBOX_LEASE_SECONDS": "5",
        "SCENEBOX_WORKER_PROCESSES": "2",
    }
    with Cluster(tmp_path_factory.mktemp("cluster"), postgres, **settings) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster, gate):
    yield running_cluster
    gate.is_away = gate.is_full = False
    gate.release()


@pytest.fixture
def new_project(cluster):
    return lambda: cluster.webs[0].new_project(f"project-{next(_numbers)}")


@pytest.fixture(scope="module")
def source(s3, tmp_path_factory):
    """Upload images to a bucket. Indexing takes two chunks for `a` and three for all. `b` packs into several shards."""
    folder = tmp_path_factory.mktemp("source")
    for name, count in {"a": 520, "b": 130, "c": 360}.items():
        write_images(folder / name, count, (8, 8))
    write_coco(
        folder / "a" / "labels.json", {"0001.jpg": [{"bbox": [1, 2, 3, 4]}], "0510.jpg": [{"bbox": [1, 1, 2, 2]}]}
    )
    (folder / "a" / "0505.jpg").write_bytes(b"broken")
    return s3.upload(folder)


@pytest.fixture
def sample_ids(transactional_db, project, tmp_path):
    """Fill `project` with one of everything, and return the ids by descriptive names."""
    with SegmentsDouble() as vendor:
        yield fill_project(project, tmp_path / "source", vendor)


@pytest.fixture(scope="session")
def openapi():
    """Return the OpenAPI document that the API serves."""
    return json.loads(OpenApiJsonRenderer().render(SchemaGenerator().get_schema(public=True)))


class EmptyBucket(BaseHTTPRequestHandler):
    """Answers as an empty S3 bucket does, which is enough for a source's keys to be accepted."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"<ListBucketResult><KeyCount>0</KeyCount></ListBucketResult>")


@pytest.fixture
def s3_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyBucket) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
