import numpy as np

from tcjax.timeline import Span, Video

VIDEO = Video("v", 16.0, np.arange(8.0)[:, None], clip_seconds=2.0)


def test_a_moved_event_changes_places_with_its_target():
    assert VIDEO.move_event(Span(0, 4), Span(10, 14)).features[:, 0].tolist() == [5, 6, 2, 3, 4, 0, 1, 7]


def test_the_event_arrives_whole_where_the_spans_overlap():
    assert VIDEO.move_event(Span(0, 6), Span(2, 8)).features[1:4, 0].tolist() == [0, 1, 2]


def test_a_video_without_features_says_where_its_frames_come_from():
    moved = Video("v", 16.0).move_event(Span(0, 4), Span(10, 14))
    assert moved.source_times(np.array([1.0, 5.0, 11.0])).tolist() == [11, 5, 1]
