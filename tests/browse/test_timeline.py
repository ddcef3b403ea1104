"""A video's timeline has a row for each track, with exactly the frames that it is in."""

from curation.browse.timeline import find_tracks


def box(frame, label="car", source="ground_truth", **attributes):
    return {"label": label, "source": source, "attributes": {"frame": frame, **attributes}}


def test_tracks_are_told_apart_by_source_class_and_id_and_have_their_gaps():
    annotations = [box(frame, track_id=7) for frame in (5, 3, 4, 4, 8, 10)]
    annotations += [box(1, track_id=0), box(2), box(3), box(0, source="model", track_id=7), box(None), box("x")]
    assert [(track.source, track.id, track.spans) for track in find_tracks(annotations, 10)] == [
        ("ground_truth", "0", [[1, 1]]),
        ("ground_truth", "", [[2, 3]]),
        ("ground_truth", "7", [[3, 5], [8, 8]]),
        ("model", "7", [[0, 0]]),
    ]
