import pytest

from curation.labeling.vendors import transport
from tests.support.round_jobs import Clock
from tests.support.vendors.cvat import CvatDouble
from tests.support.vendors.scale import ScaleDouble
from tests.support.vendors.segments import SegmentsDouble


@pytest.fixture(params=[ScaleDouble, CvatDouble, SegmentsDouble], ids=lambda double: double.vendor)
def vendor(request):
    """The double of each hosted vendor in turn."""
    with request.param() as double:
        yield double


@pytest.fixture
def segments():
    """A double for tests that do not depend on the vendor. Segments.ai has every state that a task can be in."""
    with SegmentsDouble() as double:
        yield double


@pytest.fixture
def clock(monkeypatch):
    """Replaces the time by which a job's turn at a vendor is measured. It passes only when it is told to."""
    clock = Clock()
    monkeypatch.setattr(transport, "time", clock)
    return clock
