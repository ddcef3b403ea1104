import os
import re
from pathlib import Path

import pytest

from tests.support.images import write_image
from tests.support.rounds import CAR, send_cars, set_up_cars
from tests.support.vendors.base import Shape

ITEMS, RESULT_BYTES = 10_000, 8_000


def read_memory(process, name):
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


def run_whole_round(sec, vendor):
    shape = Shape("box", "car", CAR.points, {"story": "x" * (RESULT_BYTES // 2)})
    round_ = send_cars(sec)
    for item in round_.items():
        vendor.submit(item["asset_id"], [shape, shape])
    return round_.poll().accept().updated


@pytest.mark.long
@pytest.mark.timeout(900)
def test_workers_hold_only_a_part_of_a_large_round_at_a_time(real_server, real_sec, vendor, tmp_path):
    set_up_cars(real_sec, vendor, tmp_path, 500)
    real_sec.save_label_schema("cars", {"box": ["car"]}, [{"name": "story", "type": "text"}])
    picture = write_image(tmp_path / "one.jpg")
    vendor.frames_per_job, vendor.fetch = None, lambda url: (200, picture.read_bytes())
    assert run_whole_round(real_sec, vendor) == 500
    for number in range(500, ITEMS):
        os.link(picture, tmp_path / f"{number}.jpg")
    real_sec.add_assets(({"uri": tmp_path / f"{number}.jpg"} for number in range(500, ITEMS)), probe=False)
    real_sec.add_assets_to_set("all", "")

    workers = [each for each in real_server.descendants() if "worker" in " ".join(each.cmdline())]
    for worker in workers:
        Path(f"/proc/{worker.pid}/clear_refs").write_text("5")  # This resets the process's peak memory.
    # A worker may not have loaded the SDK yet, so the baseline is that of the largest.
    before = max(read_memory(worker, "VmRSS") for worker in workers)
    assert run_whole_round(real_sec, vendor) == ITEMS
    growth = max(read_memory(worker, "VmHWM") for worker in workers) - before
    print(f"{vendor.vendor}: the largest worker grew by {growth / 1e6:.0f} MB")
    assert growth < ITEMS * RESULT_BYTES / 3
