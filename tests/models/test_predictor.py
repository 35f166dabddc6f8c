import jax
import numpy as np
import pytest

import tcjax
from tcjax.evaluation import asking
from tcjax.models.grounder import predictor
from tcjax.timeline import EventQuestion, Model, OrderQuestion, Span, SubQuestion, Video, iou

LAMPS = {"red": Span(10, 26), "green": Span(40, 50), "blue": Span(70, 90)}
SENTENCES = [f"the {colour} lamp" for colour in LAMPS]


@pytest.fixture(scope="module", params=["lamp_run", "open_run"])
def model(request):
    return tcjax.load(request.getfixturevalue(request.param))


@pytest.fixture(scope="module")
def video(lamp_features):
    return Video("lamps", 96, lamp_features(48, LAMPS))


def test_grounding_gives_ranked_spans_and_relevance(model, video):
    assert isinstance(model, Model)
    for truth, found in zip(LAMPS.values(), model.ground(video, SENTENCES), strict=True):
        assert iou(found.moments[0].span, truth) > 0.7
        scores = [moment.score for moment in found.moments]
        assert len(scores) > 1
        assert scores == sorted(scores, reverse=True)
        assert all(0 <= moment.start < moment.end <= 96 for moment in found.moments)
        assert found.relevance.shape == (48,)
        assert truth.start <= 2 * found.relevance.argmax() < truth.end


def test_the_relevance_alone_is_that_of_the_groundings(model, video):
    curves = [found.relevance for found in model.ground(video, SENTENCES)]
    np.testing.assert_allclose(model.relevance(video, SENTENCES), curves, atol=1e-5)


def test_an_answer_ignores_the_batch_and_the_padding(model, video, monkeypatch):
    (alone,) = model.ground(video, SENTENCES[:1])
    among_seven = model.ground(video, [*["a much longer sentence about a green lamp"] * 6, SENTENCES[0]])[-1]
    for module in ("predictor", "closed_set.predictor"):
        monkeypatch.setattr(f"tcjax.models.{module}.padded_length", lambda length, least: 203)
    (padded,) = model.ground(video, SENTENCES[:1])
    for other in (among_seven, padded):
        np.testing.assert_allclose(other.moments[:3], alone.moments[:3], atol=1e-3)
        np.testing.assert_allclose(other.relevance, alone.relevance, atol=1e-5)


def test_many_videos_and_many_sentences_each_take_one_fetch(model, video, monkeypatch):
    asked = [(video.move_event(span, Span(0, span.length)), f"the {c} lamp") for c, span in LAMPS.items()]
    expected = [model.ground(copy, [sentence])[0].moments for copy, sentence in asked]
    fetches, fetch = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda tree: fetches.append(tree) or fetch(tree))
    assert [found.moments for found in asking._ground_across_videos(model.model, iter(asked))] == expected
    assert len(model.ground(video, SENTENCES * 20)) == 60
    assert len(fetches) == 2


def test_the_answer_follows_a_moved_event(model, video):
    (found,) = model.ground(video.move_event(LAMPS["green"], Span(0, 10)), SENTENCES[1:2])
    assert iou(found.moments[0].span, (0, 10)) > 0.7


@pytest.mark.parametrize(("duration", "event"), [(600, (500, 510)), (3000, (2980, 2996))])
def test_long_videos_go_in_whole(model, lamp_features, duration, event, monkeypatch):
    monkeypatch.setattr("tcjax.models.predictor._LEAST_CLIPS", 2048)  # so that both share a program
    video = Video("long", duration, lamp_features(duration // 2, {"red": event}))
    (found,) = model.ground(video, SENTENCES[:1])
    assert iou(found.moments[0].span, event) > 0.6


@pytest.mark.parametrize(("duration", "rows"), [(0.4, 1), (3.1, 2)])
def test_an_event_that_fills_its_video_is_found_whole(model, lamp_features, duration, rows):
    video = Video("short", duration, lamp_features(rows, {"red": (0, duration)}), clip_seconds=2)
    (found,) = model.ground(video, SENTENCES[:1])
    assert all(0 <= moment.start < moment.end <= duration for moment in found.moments)
    assert 0 < model.verify(video, [EventQuestion(SENTENCES[0], Span(0, duration))])[0].probability < 1
    assert iou(found.moments[0].span, (0, duration)) > 0.5


def test_verification(model, video):
    red, green, _ = SENTENCES
    answers = {
        EventQuestion(red, LAMPS["red"]): True,
        OrderQuestion(red, green, "before"): True,
        EventQuestion(red, LAMPS["red"], negated=True): False,
        EventQuestion(red, LAMPS["blue"]): False,
        EventQuestion(green, LAMPS["red"]): False,
        OrderQuestion(red, green, "later than"): False,
        EventQuestion("the white lamp", LAMPS["red"], negated=True): True,
        SubQuestion("Is there a green lamp?", LAMPS["green"]): True,
        SubQuestion("Is there a blue lamp?", LAMPS["green"]): False,
    }
    assert [verdict.yes for verdict in model.verify(video, list(answers))] == list(answers.values())


def test_alignment_tells_repeats_apart(model, lamp_features):
    rows = np.concatenate(
        [lamp_features(24, {"red": (4, 16), "blue": (24, 40)}), lamp_features(24, {"red": (12, 32)})]
    )
    steps = model.align(Video("repeats", 96, rows), [SENTENCES[0], SENTENCES[2], SENTENCES[0]])
    assert np.all(iou([step.moments[0].span for step in steps], [(4, 16), (24, 40), (60, 80)]) > 0.5)


def test_a_step_that_never_happens_is_dropped(model, video):
    steps = [SENTENCES[0], "the white lamp", *SENTENCES[1:]]
    for found in (model.ground(video, steps), aligned := model.align(video, steps)):
        assert [step.present for step in found] == [True, False, True, True]
    assert np.all(np.diff(np.ravel([step.moments[0].span for step in aligned])) >= 0)


def test_more_steps_than_rows(model, lamp_features):
    video = Video("short", 3.1, lamp_features(2, {"red": (0, 3.1)}), clip_seconds=2)
    times = np.ravel([step.moments[0].span for step in model.align(video, SENTENCES * 2)])
    assert len(times) == 12
    assert np.all(np.diff([0, *times, 3.1]) >= 0)


def test_nothing_asked(model, video):
    assert model.ground(video, []) == model.verify(video, []) == model.align(video, []) == []


def test_bad_input(model, video):
    with pytest.raises(tcjax.InputError, match=r"'wide'.*\[clips, 6\], not \(4, 7\)"):
        model.ground(Video("wide", 8, np.zeros((4, 7))), SENTENCES)
    with pytest.raises(tcjax.InputError, match="'nan': feature row 0"):
        model.ground(Video("nan", 8, np.full((4, 6), np.nan)), SENTENCES)
    with pytest.raises(tcjax.InputError, match="lasts 30 s, but its 30 rows of 2 s cover 60 s"):
        model.ground(Video("rate", 30, np.zeros((30, 6)), clip_seconds=2), SENTENCES)
    with pytest.raises(tcjax.InputError, match="trained on rows of 2 s, not of 1 s"):
        model.ground(Video("rate", 30, np.zeros((30, 6)), clip_seconds=1), SENTENCES)
    with pytest.raises(tcjax.InputError, match="lasts 96 s and has no span 100 to 110"):
        model.verify(video, [EventQuestion(SENTENCES[0], Span(100, 110))])
    with pytest.raises(TypeError, match="list of sentences"):
        model.ground(video, SENTENCES[0])


@pytest.mark.parametrize("rows", [8, 40])
def test_the_grounder_finds_a_long_event_that_fills_its_video_whole(open_run, lamp_features, rows):
    video = Video("full", 2 * rows, lamp_features(rows, {"red": (0, 2 * rows)}))
    (found,) = tcjax.load(open_run).ground(video, SENTENCES[:1])
    assert iou(found.moments[0].span, (0, 2 * rows)) > 0.8


@pytest.mark.slow
def test_steps_that_do_not_fit_in_memory_get_the_same_places(open_run, video, monkeypatch):
    model, steps = tcjax.load(open_run), SENTENCES * 9
    expected = model.align(video, steps)
    monkeypatch.setattr(predictor, "_KEPT_ROWS", 1)
    monkeypatch.setattr(predictor, "_ROWS_PER_CALL", 1)
    found = model.align(video, steps)
    np.testing.assert_allclose(*([step.moments for step in own] for own in (found, expected)), atol=1e-4)


def test_the_proposals_for_an_alignment_skip_the_routed_blocks(open_run, video, monkeypatch):
    program, work = predictor._program, {}

    def measured(grounder, proposals):
        def run(*arguments):
            work.setdefault(
                proposals, program(grounder, proposals).lower(*arguments).cost_analysis()["flops"]
            )
            return program(grounder, proposals)(*arguments)

        return run

    monkeypatch.setattr(predictor, "_program", measured)
    tcjax.load(open_run).align(video, SENTENCES)
    assert work[True] < 0.6 * work[False]
