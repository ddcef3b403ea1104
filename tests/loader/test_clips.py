"""Which clips a version's videos give, and which labels each is drawn by. `test_order` has their ranks and resuming."""

from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from scenebox.constants import LABEL_COLUMN
from scenebox.loader import clips, sources
from scenebox.loader.order import ShuffleConfig
from scenebox.videos import NO_FRAME, WHOLE_VIDEO
from tests.support.columns import make_clip_source, make_entries

annotation_lists = st.lists(st.tuples(st.sampled_from("abc"), st.integers(NO_FRAME, 22)), max_size=4)


@given(
    st.lists(st.tuples(st.none() | st.integers(1, 20), annotation_lists), max_size=6),
    st.integers(1, 6),
    st.integers(1, 8),
)
def test_clips_lie_inside_their_videos_and_have_the_labels_of_their_own_frames(assets, length, stride):
    source = make_clip_source([frames for frames, _ in assets], length, stride)
    expected = [
        (row, range(start, start + length))
        for row, (frames, _) in enumerate(assets)
        for start in range(0, (frames or 0) - length + 1, stride)
    ]
    rows = [row for each in source.windows(ShuffleConfig(), 0, 2, [(0, source.size)]) for row in each.rows.tolist()]
    assert rows == [row for row, _ in expected]
    assert (source.size, source.left_out.assets) == (len(expected), len(assets) - len(set(rows)))

    labels = make_entries([[label for label, _ in annotations] for _, annotations in assets])
    places = make_entries([[frame for _, frame in annotations] if frames else [] for frames, annotations in assets])
    with (
        mock.patch.object(sources, "fetch_column", return_value=labels),
        mock.patch.object(clips, "fetch_column", return_value=places),
    ):
        entries = source.get_entries(LABEL_COLUMN)
    found = [(item, entries.values[code]) for item, code in zip(entries.items, entries.codes, strict=True)]
    own = {
        (item, label)
        for item, (row, frames) in enumerate(expected)
        for label, frame in assets[row][1]
        if frame == WHOLE_VIDEO or frame in frames
    }
    assert sorted(found) == sorted(own)
