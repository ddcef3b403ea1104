"""Logs in every format give their whole messages, however they are cut or damaged, within bounded memory."""

import bz2
import io
import re
import sqlite3
import struct
import tracemalloc
from contextlib import closing

import lz4.frame
import numpy as np
import pytest
import zstandard

from curation.formats import logs
from curation.formats.logs import base, compression
from scenebox.errors import InvalidInput
from tests.support import robot_logs as ros
from tests.support.robot_logs import START, TICK, write_log, write_ros2_bag

COUNT = 12
CHUNKED = {
    **{f"{method}.bag": {"compression": method} for method in (None, "bz2", "lz4")},
    **{f"{method}.mcap": {"compression": method} for method in (None, "zstd", "lz4")},
}
FORMS = [*CHUNKED, "unchunked.mcap", "a.db3"]
DEFLATE = {"bz2": bz2.compress, "lz4": lz4.frame.compress, "zstd": zstandard.compress}


def noisy_messages(count, size):
    """Yield images that cannot be compressed, and begin with a mark that tells where each lies in a file."""
    for number in range(count):
        data = b"\xff\xd8\xff<%d>" % number + np.random.default_rng(number).bytes(size)
        yield "/camera", START + number * TICK, ros.compressed_image(data, START + number)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Return the bytes of one recording in each form. A chunk holds three messages."""
    folder = tmp_path_factory.mktemp("logs")
    options = {name: each | {"chunk_bytes": 15_000} for name, each in CHUNKED.items()}
    options |= {"unchunked.mcap": {"chunk_bytes": 0}, "a.db3": {}}
    return {
        name: write_log(folder / name, noisy_messages(COUNT, 6_000), **options[name]).read_bytes() for name in FORMS
    }


def read(data):
    """Return the numbers of the images that are as they were written, how many are not, and the problems."""
    originals = {each.data.tobytes(): number for number, (_, _, each) in enumerate(noisy_messages(COUNT, 6_000))}
    found = []
    with logs.open_log(io.BytesIO(data)) as log:
        for message in log.read():
            try:
                found.append(originals.get(message.decode().to_file().data))
            except InvalidInput:
                found.append(None)
        return [number for number in found if number is not None], found.count(None), " ".join(log.problems)


def find_chunks(data):
    pattern = rb"(?s).\0\0\0\x04\0\0\0op=\x05" if data[:1] == b"#" else rb"(?s)\x06...\0{5}.{7}\x17.{7}\x17"
    return [found.start() for found in re.finditer(pattern, data)]


def flip(data, position, mask=0x55):
    return data[:position] + bytes([data[position] ^ mask]) + data[position + 1 :]


@pytest.mark.parametrize("form", FORMS)
def test_a_whole_log_gives_all_its_messages_and_their_exact_times(files, form):
    assert read(files[form]) == (list(range(COUNT)), 0, "")
    facts = logs.read_log_info(io.BytesIO(files[form]))
    times = {"start_time": START, "end_time": START + 11 * TICK}
    [topic] = facts.pop("topics")
    assert facts == times | {
        "format": form.partition(".")[2],
        "messages": COUNT,
        "duration": 1.1,
        "taken_at": "2023-11-14T22:13:20+00:00",
    }
    assert topic.pop("type").endswith("/CompressedImage")
    sample = {"header_time": START, "frame_id": "camera", "encoding": "jpeg"}
    assert topic == times | sample | {"name": "/camera", "count": COUNT, "readable": True, "kind": "image"}


@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP"])
@pytest.mark.parametrize("mode", ["FILE", "MESSAGE"])
def test_a_ros_2_bag_may_be_compressed_as_a_file_or_by_message(tmp_path, storage, mode):
    path = write_ros2_bag(tmp_path / "bag", noisy_messages(COUNT, 6_000), storage, mode)
    assert read(path.read_bytes()) == (list(range(COUNT)), 0, "")
    assert logs.read_log_info(io.BytesIO(path.read_bytes()))["format"] == path.name.partition(".")[2]


def test_a_cut_file_that_was_compressed_whole_gives_its_start(files):
    packer = zstandard.ZstdCompressor().compressobj()
    data = files["None.mcap"]
    start = packer.compress(data[: data.index(b"<7>")]) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    numbers, _, problems = read(start)
    assert (numbers, "cut off" in problems) == (list(range(7)), True)


def test_each_pass_gives_the_chosen_topics_again(tmp_path):
    with write_log(tmp_path / "a.bag", ros.short_recording()).open("rb") as file, logs.open_log(file) as log:
        assert next(log.read()).topic.kind == "image"
        for _ in range(2):
            assert [each.log_time for each in log.read({"/chatter"})] == [START + 1 + n * TICK for n in range(3)]


@pytest.mark.parametrize("form", FORMS)
def test_a_log_that_is_cut_anywhere_gives_the_whole_messages_before_and_says_so(files, form):
    data, counts = files[form], []
    for size in [*range(len(data) // 2, len(data), 2_311), len(data) - 1]:
        numbers, wrong, problems = read(data[:size])
        assert (numbers, wrong) == (list(range(len(numbers))), 0), size
        assert "cut off" in problems, size
        counts.append(len(numbers))
        if form.startswith(("None", "unchunked")):
            assert len(numbers) == sum(data.index(b"<%d>" % n) + len(f"<{n}>") + 6_000 <= size for n in range(COUNT))
    assert counts == sorted(counts)
    assert counts[-1] >= COUNT - form.endswith("db3") and counts[0] < COUNT


def test_a_cut_database_gives_the_rows_whose_parent_pages_are_lost(tmp_path):
    path = write_log(tmp_path / "a.db3", noisy_messages(700, 3_000))
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("ANALYZE")  # Newer writers do this as they close, which adds a table at the file's end.
    data = path.read_bytes()
    cut = data[: data.index(b"<200>")]
    with logs.open_log(io.BytesIO(cut)) as log:
        found = [(each.read_stamp().header_time - START, each.log_time) for each in log.read()]
    assert found == [(number, START + number * TICK) for number in range(200)]


def test_a_damaged_page_of_a_database_costs_only_its_messages(files):
    data = files["a.db3"]
    numbers, wrong, problems = read(flip(data, data.index(b"<5>") // 4_096 * 4_096))
    assert (wrong, "damaged after message" in problems) == (0, True)
    assert 5 not in numbers and {0, 1, 2, 8, 9, 10, 11} <= set(numbers)


@pytest.mark.parametrize("method", [None, "lz4"])
def test_a_bag_whose_recorder_died_is_read_without_its_index(files, method):
    data = bytearray(files[f"{method}.bag"])
    index, last = data.index(b"index_pos=") + 10, find_chunks(bytes(data))[-1]
    header_end = last + 4 + data[last]
    del data[header_end + 4 + struct.unpack_from("<I", data, header_end)[0] :]
    struct.pack_into("<Q", data, index, 0)
    for position in (data.index(b"chunk_count=") + 12, data.index(b"size=", last) + 5, header_end):
        struct.pack_into("<I", data, position, 0)
    numbers, _, problems = read(bytes(data))
    assert (numbers, bool(re.search("not closed|cut off", problems))) == (list(range(COUNT)), True)


@pytest.mark.parametrize("form", CHUNKED)
@pytest.mark.parametrize("chunk", [0, 2])
def test_a_damaged_chunk_costs_only_its_own_messages_even_if_it_defines_the_topic(files, form, chunk):
    data = files[form]
    start = find_chunks(data)[chunk]
    others = [number for number in range(COUNT) if number // 3 != chunk]
    # A bag's chunks have no checksum of their own, so only their structure can show damage.
    inside = 52 if form in ("None.bag", "lz4.bag") else 2_000
    for position in (start, start + 3, start + 6, start + inside):
        numbers, wrong, problems = read(flip(data, position))
        assert (numbers, wrong, bool(problems)) == (others, 0, True), position - start


def test_a_flipped_byte_outside_of_chunks_is_noticed_by_the_files_checksum(files):
    data = files["unchunked.mcap"]
    assert "checksum does not match" in read(flip(data, data.index(b"<4>") + 99))[2]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rounds", [12, pytest.param(400, marks=pytest.mark.long)])
def test_no_damage_gives_anything_but_messages_and_a_clear_error(tmp_path, form, rounds):
    options = CHUNKED.get(form, {"chunk_bytes": 0} if form.endswith("mcap") else {})
    data, rng = write_log(tmp_path / form, ros.short_recording(), **options).read_bytes(), np.random.default_rng(0)
    # Padding and empty pages would take most of the damage.
    places = np.flatnonzero(~np.isin(np.frombuffer(data, np.uint8), (0, 32)))
    for _ in range(rounds):
        damaged = data
        for position in rng.choice(places[:-1], 3) + rng.integers(0, 2, 3):
            damaged = flip(damaged, int(position), int(rng.integers(1, 256)))
        try:
            facts = logs.read_log_info(io.BytesIO(damaged))
        except InvalidInput as error:
            assert str(error).endswith(".")
        else:
            assert facts["messages"] <= 6
            assert logs.make_poster(io.BytesIO(damaged), facts).width


def mcap_chunk(method, size, data):
    body = struct.pack("<16xQII", size, 0, len(method)) + method.encode() + struct.pack("<Q", len(data)) + data
    return struct.pack("<BQ", 6, len(body)) + body


def bag_chunk(method, size, data):
    fields = [b"op=\x05", b"compression=" + method.encode(), b"size=" + struct.pack("<I", size)]
    header = b"".join(struct.pack("<I", len(field)) + field for field in fields)
    return b"".join(struct.pack("<I", len(part)) + part for part in (header, data))


def measure_peak(function, *arguments):
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", ["bz2.bag", "lz4.bag", "zstd.mcap", "lz4.mcap"])
def test_a_chunk_that_inflates_past_its_size_or_claims_an_absurd_one_is_not_inflated(files, form):
    (method, suffix), data = form.split("."), files[form]
    bomb, start = DEFLATE[method](bytes(2**23)), find_chunks(data)[1]
    read(data)
    for size, reason in [(1_000, "inflates to more than 1,000 bytes"), (2**32 - 1, "the limit is 536,870,912")]:
        chunk = (bag_chunk if suffix == "bag" else mcap_chunk)(method, size, bomb)
        (numbers, _, problems), peak = measure_peak(read, data[:start] + chunk + data[start:])
        assert (numbers, reason in problems, peak < 2**22 + 2**21) == (list(range(COUNT)), True, True)


def test_a_log_that_inflates_too_far_in_all_is_refused(files, monkeypatch):
    monkeypatch.setattr(compression, "MAX_RECORD_BYTES", 2**21)
    magic, record = files["zstd.mcap"][:8], struct.pack("<BQ", 0x80, 2**20) + bytes(2**20)
    for bomb in (
        magic + mcap_chunk("zstd", len(record), zstandard.compress(record)) * 9,
        zstandard.compress(magic + record * 9),
    ):
        with pytest.raises(InvalidInput, match="inflates to more than 1,000 times its size"):
            logs.read_log_info(io.BytesIO(bomb))


def test_too_many_topics_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "MAX_TOPICS", 1)
    with pytest.raises(InvalidInput, match="more than 1 topics"):
        logs.read_log_info(io.BytesIO(write_log(tmp_path / "a.mcap", ros.short_recording()).read_bytes()))


@pytest.mark.parametrize("name", ["a.bag", "a.mcap", "a.db3"])
def test_memory_does_not_grow_with_the_log(tmp_path, name):
    def measure(count):
        options = {} if name.endswith("db3") else {"chunk_bytes": 20_000}
        _, time, message = next(noisy_messages(1, 200))
        with write_log(tmp_path / name, [("/camera", time, message)] * count, **options).open("rb") as file:
            facts, peak = measure_peak(logs.read_log_info, file)
        assert facts["messages"] == count
        return peak

    measure(1)
    assert measure(3_000) < measure(300) + 20_000


def database(*statements):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(";".join(statements))
        return connection.serialize()


ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i topic_id, i timestamp, i data FROM n"


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"shopping: eggs", "not a ROS 1 bag, a ROS 2 bag or an MCAP file"),
        (zstandard.compress(b"shopping: eggs"), "not a ROS 1 bag"),
        (b"#ROSBAG V1.2\n", "rosbag fix"),
        (b"#ROSBAG V2.0\n\x0d\0\0\0\x09\0\0\0encryptor", "no whole message. It is cut off"),
        (b"#ROSBAG V2.0\n\x0f\0\0\0\x0b\0\0\0encryptor=a\0\0\0\0", "encrypted"),
        (b"\x89MCAP0\r\n\x01" + b"\xff" * 8, "no whole message"),
        (b"SQLite format 3\0", "list of tables is damaged"),
        (database("CREATE TABLE photos (name)"), "no tables of topics and messages"),
        (database("CREATE TABLE topics (a)", "CREATE TABLE messages (b)"), "no tables of topics and messages"),
        (
            database(
                "CREATE TABLE topics (id, name, type, serialization_format)", f"CREATE VIEW messages AS {ENDLESS}"
            ),
            "no tables of topics and messages",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_log_gets_a_clear_error(data, reason):
    with pytest.raises(InvalidInput, match=reason):
        logs.read_log_info(io.BytesIO(data))


def test_numbered_files_are_one_recording_only_if_each_begins_where_the_last_ends():
    seconds = {
        "ros2/bag_0.db3": (0, 10),
        "ros2/bag_1.db3": (10, 20),
        "ros2/bag_3.db3": (20, 30),
        "ros2/bag_4.db3": (30, 40),
        "elsewhere/bag_2.db3": (20, 30),
        "car_2024-01-01-10-00-00_9.bag": (0, 60),
        "car_2024-01-01-10-01-00_10.bag": (60, 90),
        "run_1.mcap": (0, 60),
        "run_2.mcap": (0, 60),
        "run_3.mcap": (600, 660),
    }
    facts = [
        {"uri": f"/{path}", "name": path.rpartition("/")[2], "start_time": start * 10**9, "end_time": end * 10**9}
        for path, (start, end) in reversed(seconds.items())
    ]
    found = {logs.get_recording_name(parts): len(parts) for parts in logs.group_parts(facts)}
    assert found == {
        "bag": 2,
        "bag_3": 2,
        "bag_2": 1,
        "car_2024-01-01-10-00-00_9": 2,
        "run_1": 1,
        "run_2": 1,
        "run_3": 1,
    }
