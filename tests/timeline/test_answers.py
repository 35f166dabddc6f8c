import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcjax.timeline import parse_span, parse_verdict
from tcjax.timeline.answers import grounding_from_text

SPANS = [
    ("1:05 - 1:20", 65, 80),
    ("starts at 00:01:05 and ends at 00:01:20", 65, 80),
    ("12.5s - 20.0s", 12.5, 20),
    ("12.5 to 20 seconds", 12.5, 20),
    ("From 12.5 to 20.", 12.5, 20),
    ("Person 1 does it from 5 seconds until 9 seconds.", 5, 9),
    ("12.5-20", 12.5, 20),
    ("12.5s-20s", 12.5, 20),
    ("12.5 – 20 sec", 12.5, 20),
    ("12,5 - 20,5 s", 12.5, 20.5),
    ("1,200 to 1,260.5 seconds", 1200, 1260.5),
    ("1:02:03.5 - 1:02:10", 3723.5, 3730),
    ("00:01:05,250 --> 00:01:20,000", 65.25, 80),
    ("0:05-0:09", 5, 9),
    ("between 5 and 9 seconds", 5, 9),
    ("between the 5th and the 9th second", 5, 9),
    ("from the 5-second mark to the 9-second mark", 5, 9),
    ("from second 5 to second 9", 5, 9),
    ("from about 5 s to about 9 s", 5, 9),
    ("from 5 to 9 the man waves", 5, 9),
    ("From 5 to 9 someone waves.", 5, 9),
    ("from 1 minute 5 seconds to 1 minute and 20 seconds", 65, 80),
    ("1m5s - 1m20s", 65, 80),
    ("from 1 to 2 minutes", 60, 120),
    ("from 45 seconds to 1.5 minutes", 45, 90),
    ("from 500 ms to 1500 ms", 0.5, 1.5),
    ("Start time: 5.0\nEnd time: 9.0", 5, 9),
    ("Start: 5 seconds. End: 9 seconds.", 5, 9),
    ("The start time is 5 seconds, and the end time is 9 seconds.", 5, 9),
    ("The start and end times are 5 and 9 seconds.", 5, 9),
    ("It begins at 5 and finishes at 9.", 5, 9),
    ("It ends at 9 s, having begun at 5 s.", 5, 9),
    ("It starts at 5 seconds and lasts for 4 seconds.", 5, 9),
    ('{"start": 5, "end": 9}', 5, 9),
    ('{"start_time": "00:05", "end_time": "00:09"}', 5, 9),
    ('{"answer": "from 5 to 9 seconds"}', 5, 9),
    ("[5, 9]", 5, 9),
    ("[[5,9]]", 5, 9),
    ("(5.5,9.5)", 5.5, 9.5),
    ("The span is [5,10].", 5, 10),
    ("5.0, 9.0", 5, 9),
    ("**5.0** to **9.0** seconds", 5, 9),
    ("<5.0 seconds> to <9.0 seconds>", 5, 9),
    ("<think>maybe 1 to 2 seconds</think><answer>5 to 9</answer>", 5, 9),
    ("2-3 people dance from 5 to 9 seconds", 5, 9),
    ("In the 30 second video, it happens at 5 - 9 seconds.", 5, 9),
    ("The event 'Stir 1-2 minutes' happens from 30 to 90.", 30, 90),
    ("She stirs for 1-2 minutes, from 30 to 90 seconds.", 30, 90),
    ("It's in 5 - 9 seconds and again in 20 - 25 seconds.", 5, 9),
    ("1. 5 - 9 seconds", 5, 9),
    ("Video clip: 5 sec. to 9 sec.", 5, 9),
    ("From the beginning of the video to 9 seconds.", 0, 9),
    ("20 - 12.5 seconds", 20, 12.5),
    ("He walks in from 0s to 5s, then sits. <answer>6.00 to 18.00</answer>", 6, 18),
    ("<thinking>From 0s to 5s he walks.</thinking> 6 to 18", 6, 18),
    ("<THOUGHT>0s to 5s</THOUGHT>\n<answer>6.00 to 18.00", 6, 18),
    ("From 0s to 5s he walks.</think>6 to 18 s", 6, 18),
    ("<answer>6 to 18</answer><think>or 0s to 5s</think>", 6, 18),
    ("<think>0s to 5s? <answer>6 to 18</answer>", 6, 18),
    (r"He walks from 0s to 5s, so \boxed{6 \text{ to } 18}", 6, 18),
    ("It does not occur between 0 and 5 seconds; it happens from 10 to 20 seconds.", 10, 20),
    ("Not from 0 to 5 s or 6 to 8 s, but 10 to 20 s.", 10, 20),
    ("From 10 to 20 seconds, not from 0 to 5.", 10, 20),
    ("From 0 to 5 seconds. Wait, actually from 10 to 20 seconds.", 10, 20),
    ("He walks in from 0s to 5s. The event happens from 10 to 20.", 10, 20),
    ("10 - 20 seconds. He walks in from 0s to 5s.", 10, 20),
    ("The man who is not wearing a hat sits from 10 to 20 seconds.", 10, 20),
    ("It lasts 2-3 seconds, from 6.0 to 9.0 seconds.", 6, 9),
    ("It lasts from 6 to 9 seconds.", 6, 9),
    ("In this 30-second video (0:00-0:30), he sits from 0:06 to 0:09.", 6, 9),
    ("He is in the video from 0 to 9 seconds.", 0, 9),
    ("The video is 30 seconds long (0-30s). He sits at 6-9s.", 6, 9),
    ("Over the whole 0-30 s clip, he sits from 6 to 9 s.", 6, 9),
    ("After waiting 2-3 minutes he stirs from 200 to 220 seconds.", 200, 220),
    ("The man who does not smile sits from 6 to 9 s.", 6, 9),
    ("Time frame: 6 - 9", 6, 9),
    ("6 - 9 seconds\n12 - 15 seconds", 6, 9),
    ('{"query": "Stir 1-2 minutes", "relevant_windows": [[30, 90]]}', 30, 90),
    ('```json\n[{"bbox_2d": [10, 20, 200, 300], "time": [30, 90]}]\n```', 30, 90),
    ('{"start_ms": 30000, "end_ms": 90000}', 30, 90),
    ('{"events": [{"end": "1:30", "start": "30 s"}]}', 30, 90),
    ("{'query': 'Stir 1-2 minutes', 'timestamps': (30, 90)}", 30, 90),
    ('{"query": "Stir 1-2 minutes", "start": 0:30, "end": 1:30}', 30, 90),
    ('[["30.0", "90.0"]]', 30, 90),
    ("[[30, 90, 0.9], [0, 5, 0.1]]", 30, 90),
    ("from 1 minute 5 to 1 minute 20", 65, 80),
    ("from 1 minute and 5 to 1m20.", 65, 80),
    ("between 1 minute and 2 minutes", 60, 120),
    ("1 hour 2 minutes 3 seconds to 1h05", 3723, 3900),
]


@pytest.mark.parametrize(("answer", "start", "end"), SPANS)
def test_finds_the_span(answer, start, end):
    assert parse_span(answer) == pytest.approx((start, end))


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "I cannot tell.",
        "At 12 seconds.",
        "Person 1 and person 2 dance.",
        "2-3 people dance.",
        "from frame 10 to frame 20",
        "frames 10 to 20",
        "from 10 to 20 frames",
        "from 10% to 20%",
        "It was filmed on 2024-01-05.",
        "The event 'Stir 1-2 minutes' is not in the video.",
        "1:75 - 1:90",
        "The given query happens in 344-",
        "<think>Maybe from 6s to 18s. But wait, the",
        "<think>0s to 5s</think><answer>6.00 to 1",
        "<think>The form is <answer>1 to 2</answer>, so",
        "From 0s to 5s he walks. <answer>unknown</answer>",
        "It does not happen from 0 to 5 seconds.",
        "The video runs from 0 to 30 seconds.",
        "He walks in from 0s to 5s, then sits from 6s to 9s.",
        "[-1, -1]",
        "start: 5, end: -1",
        '{"start": -1, "end": -1}',
        "frame indices: [15, 45]",
        "frames: [[15, 45]]",
        "[10, 20, 200, 300]",
        '{"start_frame": 15, "end_frame": 45}',
        '{"query": "Stir 1-2 minutes", "relevant_windows": [[30, 9',
    ],
)
def test_finds_no_span_where_none_is_given(answer):
    assert parse_span(answer) is None


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ("No, we can see it from 12.4 to 27.0 seconds.", False),
        ("yes", True),
        (" YES.", True),
        ("**No**", False),
        ("'No'", False),
        ("No it does not.", False),
        ("No\nNothing like that happens.", False),
        ("No - nothing happens", False),
        ("Yes, there is no one else.", True),
        ("Yes. No, wait.", True),
        ("Answer: no", False),
        ("I would say the answer is yes.", True),
        ("You asked for yes or no: no.", False),
        ("<think>yes?</think>No.", False),
        ("<think>Yes, I need to check the", None),
        ("Yes, let me look. <answer>No</answer>", False),
        ("True", True),
        ("Incorrect.", False),
        ("", None),
        ("I do not know.", None),
        ("Yes or no", None),
        ("yes/no", None),
        ("Nobody knows; noon, perhaps.", None),
        ("No one can tell.", None),
        ("Her eyes are closed.", None),
        ("It could be yes, it could be no.", None),
        ("The event happens from 5 to 9 seconds.", None),
    ],
)
def test_finds_the_verdict(answer, verdict):
    assert parse_verdict(answer) is verdict


@given(
    st.integers(0, 99_999),
    st.integers(1, 99_999),
    st.sampled_from(
        [
            "{} - {} seconds",
            "In {} - {} seconds.",
            "From {}s to {}s.",
            "It starts at {} and ends at {}.",
            "[{}, {}]",
        ]
    ),
)
def test_reads_back_any_span_in_seconds(start, length, template):
    span = (start / 10, (start + length) / 10)
    assert parse_span(template.format(*span)) == span


@given(st.integers(0, 35_999), st.integers(0, 35_999))
def test_reads_back_any_clock_times(start, end):
    clocks = [f"{time // 3600}:{time // 60 % 60:02}:{time % 60:02}" for time in (start, end)]
    assert parse_span(" - ".join(clocks)) == (start, end)


@given(
    st.text() | st.lists(st.sampled_from([*"019:.,-'[] smh", " to ", "start ", " end ", "no"])).map("".join)
)
def test_any_text_gives_a_finite_span_or_none(answer):
    span = parse_span(answer)
    assert span is None or all(0 <= time < 1e13 for time in span)
    assert parse_verdict(answer) in (True, False, None)


TRUE = [
    "The event happens from {} to {} seconds.",
    "He sits down between {} and {} seconds.",
    "He sits from {}s to {}s.",
    "It starts at {} s and ends at {} s.",
    "Answer: {} - {}.",
    "<answer>{} to {}</answer>",
    '{{"query": "wait 1-2 minutes", "time": [{}, {}]}}',
]
HARMLESS = [
    "It does not occur between {} and {} seconds.",
    "It isn't visible from {}s to {}s.",
    "He does not sit down from {} to {} seconds.",
    "Nothing happens from {} to {} seconds.",
    "It lasts {}-{} seconds.",
    "It takes about {} to {} seconds.",
    "The action is {}-{} seconds long.",
    "The video runs from 0 to {1} seconds.",
    "There are {}-{} people.",
    "See frames {} to {}.",
    "The box is [{0}, {1}, 200, 300].",
    "<think>Maybe from {}s to {}s.</think>",
]
OTHER_EVENTS = ["A dog barks from {}s to {}s.", "From {} to {} seconds the room is empty."]
pairs = st.tuples(st.integers(1, 400), st.integers(1, 99)).map(lambda pair: (pair[0], sum(pair)))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(TRUE),
    pairs,
    st.lists(st.tuples(st.sampled_from(HARMLESS + OTHER_EVENTS), pairs), max_size=3),
    st.integers(0, 3),
    st.sampled_from([" ", "\n"]),
)
def test_a_span_among_distractors_is_never_misread(template, span, distractors, place, joint):
    parts = [text.format(*other) for text, other in distractors]
    parts.insert(place, template.format(*span))
    ambiguous = any(text in OTHER_EVENTS for text, _ in distractors)
    assert parse_span(joint.join(parts)) in ((span, None) if ambiguous else (span,))


@settings(derandomize=True, deadline=None)
@given(pairs, pairs, st.integers(1, 90))
def test_a_reply_that_is_cut_off_never_gives_its_musings(musing, span, length):
    reply = "<think>Yes, maybe {}s to {}s.</think> <answer>{:.2f} to {:.2f}</answer>".format(*musing, *span)
    assert parse_span(reply[:length]) in (span, None)
    assert parse_verdict(reply[:length]) is None


@pytest.mark.parametrize(
    ("answer", "count"),
    [
        ("[[9.0, 15.0], [40.0, 49.0]]", 2),
        ('[{"start": 9, "end": 15}, {"start": 40, "end": 49}]', 2),
        ("9 - 15 seconds, 40 - 49 seconds", 2),
        ("The event happens from 9 to 15 seconds and again from 40 to 49 seconds.", 2),
        ("It happens from 9 to 15 seconds, and not again from 40 to 49 seconds.", 1),
        ("It happens from 9 to 15 seconds. A dog barks from 40 to 49 seconds.", 1),
        ("<think>[40, 49]</think>[[9, 15], [9, 15]]", 1),
        ("[cut off] [[9.0, 15.0], [40.0, 49.0]]", 0),
    ],
)
def test_an_answer_with_several_spans_gives_several_moments(answer, count):
    assert [moment.span for moment in grounding_from_text(answer).moments] == [(9, 15), (40, 49)][:count]
