import numpy as np
import pyarrow as pa
import pytest

from curation.sets import external_sort


@pytest.mark.parametrize(("count", "highest"), [(0, 2**60), (5, 2**60), (5_000, 2**60), (3_000, 3)])
def test_rows_that_spill_to_files_come_back_in_stable_order(monkeypatch, count, highest):
    monkeypatch.setattr(external_sort, "_MAX_BYTES_IN_MEMORY", 1_000)
    places = np.random.default_rng(0).integers(highest, size=count).tolist()
    rows = [{"place": place, "text": str(number)} for number, place in enumerate(places)]
    batches = (pa.RecordBatch.from_pylist(rows[start : start + 7]) for start in range(0, count, 7))
    tables = list(external_sort.sort_batches("place", 60, batches))
    assert [row for table in tables for row in table.to_pylist()] == sorted(rows, key=lambda row: row["place"])
    assert all(len(table) < 200 for table in tables)
