"""`GET /metrics`, for Prometheus. Jobs are counted in the database, so workers need no port of their own."""

import os
from collections import Counter
from collections.abc import Iterator

from django.contrib.auth.decorators import login_not_required
from django.db.models import Count, Min, Q, Sum
from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from curation.accounts.authentication import bearer_secret
from curation.accounts.services import find_token
from curation.assets.models import Field
from curation.jobs.models import Chunk, Job
from curation.jobs.registry import JOB_KINDS
from scenebox.errors import PermissionDenied
from streaming.models import PackFile, Shard


@login_not_required
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    """Metrics name every project, so they need a server administrator's token, which may be read-only."""
    secret = bearer_secret(request)
    token = find_token(secret) if secret else None
    if token is None or not token.user.is_superuser:
        raise PermissionDenied("Send a server administrator's API token as 'Authorization: Bearer TOKEN'.")
    registry = CollectorRegistry()
    registry.register(_DatabaseCollector())
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        MultiProcessCollector(registry)
    else:
        registry.register(REGISTRY)
    return HttpResponse(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)


class _DatabaseCollector(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        counts = Job.objects.values_list("kind", "state").annotate(Count("pk"))
        # Zeros are reported too, so that an alerting rule sees the first failure of a kind as a rise.
        jobs = {(kind, state): 0 for kind in JOB_KINDS for state in Job.State.values}
        jobs |= {(kind, state): count for kind, state, count in counts}
        yield _build_gauge(
            "scenebox_jobs", "Jobs on record.", ["kind", "state"], [(*key, n) for key, n in jobs.items()]
        )

        is_due = Q(state=Chunk.State.PENDING, due_at__lte=Now())
        chunks = Chunk.objects.filter(is_due | Q(state=Chunk.State.RUNNING)).aggregate(
            waiting=Count("pk", filter=is_due),
            running=Count("pk", filter=~is_due),
            wait=Now() - Min("due_at", filter=is_due),
        )
        wait = chunks.pop("wait")
        yield _build_gauge("scenebox_chunks", "Chunks of jobs.", ["state"], list(chunks.items()))
        yield _build_gauge(
            "scenebox_longest_wait_seconds",
            "How long the oldest waiting chunk has waited.",
            [],
            [(wait.total_seconds() if wait else 0,)],
        )

        ids = Field.objects.filter(scope=Field.Scope.METADATA, path="asset.id", type=Field.ANY_TYPE)
        yield _build_gauge("scenebox_assets", "Assets.", ["project"], list(ids.values_list("project__name", "count")))
        sizes: Counter[str] = Counter()
        for files in (Shard.objects, PackFile.objects):
            sizes.update(dict(files.values_list("project__name").annotate(Sum("size"))))
        yield _build_gauge(
            "scenebox_shard_bytes", "Shards and their plans in the store.", ["project"], list(sizes.items())
        )


def _build_gauge(name: str, description: str, labels: list[str], rows: list[tuple]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(name, description, labels=labels)
    for *values, number in rows:
        gauge.add_metric(values, number)
    return gauge
