import numpy as np
import pytest

import tcjax
from tcjax.models.zero_shot.frames import Frames
from tcjax.pretrained.siglip_encoder import SiglipEncoder
from tcjax.timeline import EventQuestion, Model, OrderQuestion, Span, SubQuestion, Video, iou
from tcjax.timeline.occurrences import occurrences
from tests.colours import colour_rows, colours  # noqa: F401


@pytest.fixture
def model(colours):  # noqa: F811
    return tcjax.load(colours)


def video(*stretches, duration=None):
    rows = colour_rows(*stretches)
    return Video("colours", duration or len(rows) / 2, rows, 0.5)


def spans(groundings):
    return [grounding.moments[0].span if grounding.present else None for grounding in groundings]


def test_repeats_are_alternatives_and_an_absent_sentence_is_flagged(model):
    assert isinstance(model, Model)
    red, blue = model.ground(video(("red", 3), ("grey", 6), ("red", 2), ("green", 4)), ["red", "blue"])
    assert {moment.span for moment in red.moments if moment.score > 0.5} == {(0, 3), (9, 11)}
    assert (red.relevance > 0.5).tolist() == [True] * 6 + [False] * 12 + [True] * 4 + [False] * 8
    assert (red.present, blue.present) == (True, False)
    assert blue.moments[0].score == blue.probability < 0.1


@pytest.mark.parametrize(("before", "after"), [(500, 90), (2985, 5)])
def test_a_brief_event_in_a_long_video(model, before, after):
    long = video(("grey", before), ("red", 10), ("grey", after))
    for ask in (model.ground, model.align):
        assert spans(ask(long, ["blue", "red"])) == [None, (before, before + 10)]


@pytest.mark.parametrize(("duration", "covered"), [(0.4, 0.5), (3.1, 3.5), (12, 12), (40, 40), (3000, 3000)])
def test_an_event_that_fills_the_video(model, duration, covered):
    whole = video(("red", covered), duration=duration)
    for ask in (model.ground, model.align):
        assert spans(ask(whole, ["red", "blue"])) == [(0, duration), None]
    assert model.verify(whole, [EventQuestion("red", Span(0, duration))])[0].yes


def test_a_looped_clip_is_one_occurrence(model):
    rng = np.random.default_rng(0)
    loop = colour_rows(("red", 6)) + np.pad(rng.normal(0, 0.1, (12, 10)).cumsum(0), [(0, 0), (5, 1)])
    for times in (3, 35):
        [red] = model.ground(Video("loop", 6 * times, np.tile(loop, (times, 1))), ["red"])
        assert [moment.span for moment in occurrences(red)] == [(0, 6 * times)]


def test_the_same_glimpse_counts_for_less_in_a_longer_video(model):
    chances = [
        model.ground(video(("red", 2), ("grey", rest)), ["red"])[0].probability for rest in (8, 300, 3000)
    ]
    assert chances[0] > chances[1] > chances[2] > 0.5


def test_no_term_prefers_early_to_late():
    rows = np.random.default_rng(0).normal(size=(14, 16)).cumsum(0)
    ahead, back = (Frames(own, 1.0) for own in (rows, rows[::-1]))
    scores = [frames.scores(12 * frames.rows[:, 0]) for frames in (ahead, back)]
    mirrored = np.lexsort((14 - back.lattice.starts, 14 - back.lattice.ends))
    np.testing.assert_allclose(scores[0], scores[1][mirrored], atol=1e-6)


def test_an_event_within_a_scene_that_hardly_changes(model):
    rows = colour_rows(("grey", 20), ("red", 5), ("grey", 20)) + colour_rows(("green", 45)) * 2
    for ask in (model.ground, model.align):
        assert spans(ask(Video("scene", 45, rows), ["red on green"])) == [(20, 25)]


def faint(seconds, start, end):
    """One room, in which red shows a little more in a span, amid noise."""
    rows = colour_rows(("green", seconds)) + np.random.default_rng(0).normal(0, 0.03, (2 * seconds, 16))
    rows[:, 0] += 0.45
    rows[2 * start : 2 * end, 0] += 0.15
    return rows


@pytest.mark.parametrize(
    ("seconds", "start", "end"), [(30, 17, 25), (30, 0, 6), (45, 20, 35), (900, 600, 612)]
)
def test_a_faint_event_in_one_scene_is_found_whichever_way_time_runs(model, seconds, start, end):
    rows = faint(seconds, start, end)
    for features, truth in ((rows, (start, end)), (rows[::-1], (seconds - end, seconds - start))):
        assert iou(model.ground(Video("room", seconds, features), ["red"])[0].moments[0].span, truth) > 0.6


def test_a_span_stops_at_a_cut(model):
    rows = np.concatenate([faint(30, 26, 30), faint(30, 0, 0)[:, [0, 2, 1, *range(3, 16)]]])
    assert model.ground(Video("two rooms", 60, rows), ["red"])[0].moments[0].end == 30


def test_every_occurrence_is_given_however_many(model):
    [red] = model.ground(video(*[("red", 2), ("grey", 3)] * 14), ["red"])
    assert [moment.span for moment in occurrences(red)] == [(5 * n, 5 * n + 2) for n in range(14)]


def test_the_default_reads_features_of_the_first_siglip_with_that_model(colours, other_siglip, monkeypatch):  # noqa: F811
    first, asked, encode = SiglipEncoder(other_siglip).name, set(), SiglipEncoder.encode_texts
    monkeypatch.setattr("tcjax.pretrained.siglip_encoder.DEFAULT_SIGLIP", colours)
    for module in ("pretrained.siglip_encoder", "models.zero_shot.model"):
        monkeypatch.setattr(f"tcjax.{module}.FIRST_SIGLIP", first)
    monkeypatch.setattr(
        SiglipEncoder, "encode_texts", lambda self, texts: asked.add(self.name) or encode(self, texts)
    )
    np.savez("old.npz", features=colour_rows(("red", 2)), encoder=first, clip_seconds=0.5)
    assert (tcjax.load().ground("old.npz", ["red"])[0].present, asked) == (True, {first})
    with pytest.raises(tcjax.InputError, match="and these are from"):
        tcjax.load(colours).video("old.npz")


def test_a_span_does_not_depend_on_the_other_sentences(tiny_siglip):
    model, noise = tcjax.load(tiny_siglip), Video("noise", 20, np.random.default_rng(0).normal(size=(40, 16)))
    (alone,) = model.ground(noise, ["a dog"])
    among_seven = tcjax.load(tiny_siglip).ground(noise, [*(f"cat {n}" for n in range(6)), "a dog"])[-1]
    np.testing.assert_allclose(among_seven.moments, alone.moments, atol=1e-4)


def test_alignment_with_background_repeats_and_skipped_steps(model):
    clip = video(("grey", 9), ("red", 4), ("blue", 2), ("grey", 9), ("red", 3), ("green", 5))
    aligned = model.align(clip, ["red", "yellow", "blue", "red", "yellow"])
    assert spans(aligned) == [(9, 13), None, (13, 15), (24, 27), None]
    assert np.all(np.diff(np.ravel([step.moments[0].span for step in aligned])) >= 0)
    assert spans(model.align(clip, ["green", "red", "blue"])) == [None, (9, 13), (13, 15)]


def test_more_steps_than_rows(model):
    aligned = model.align(video(("red", 0.5), duration=0.4), ["red", "blue", "red", "red"])
    assert [step.present for step in aligned] == [True, False, True, True]
    assert np.all(np.diff([0, *np.ravel([step.moments[0].span for step in aligned]), 0.4]) >= 0)


def test_verification(model):
    answers = {
        EventQuestion("red", Span(0, 4)): True,
        EventQuestion("red", Span(0, 12)): True,
        EventQuestion("red", Span(3.6, 12)): False,
        EventQuestion("red", Span(1, 1.1)): True,
        EventQuestion("blue", Span(0, 12), negated=True): True,
        SubQuestion("Is it green?", Span(5, 9)): True,
        OrderQuestion("green", "red", "before"): False,
    }
    verdicts = model.verify(clip := video(("red", 4), ("green", 8)), list(answers))
    assert [verdict.yes for verdict in verdicts] == list(answers.values())
    assert model.ground(clip, []) == model.align(clip, []) == model.verify(clip, []) == []


def test_only_a_sentence_that_is_too_long_by_itself_is_refused(model):
    assert model.ground(video(("red", 1)), ["red" + " a" * 60])[0].present
    with pytest.raises(tcjax.InputError, match=r"'red a a .* 65 tokens"):
        model.ground("never opened.mp4", ["red" + " a" * 61])
