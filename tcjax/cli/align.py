"""Puts an ordered list of steps on a video's timeline. Steps may be apart, and some may never happen.

STEPS_FILE has one step a line, with or without numbers or bullets. A JSON list, or the text of an SRT or
WebVTT file, will also do. What is said counts too, where the video has subtitles.

examples:
  tcjax align pancakes.mp4 steps.txt --clips steps/
  tcjax align pancakes.mp4 steps.txt --subtitles narration.srt --json
  tcjax align pancakes.mp4 steps.txt --html pancakes.html --vtt pancakes.vtt --chapters chapters.txt
"""

from collections.abc import Sequence
from pathlib import Path

from tcjax.cli import answers, arguments, moments
from tcjax.cli.outputs import check_outputs
from tcjax.data.steps import read_steps
from tcjax.report.document import Document


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments.Parser("align", __doc__)
    answers.add_video_argument(parser)
    parser.add_argument("steps", type=Path, metavar="STEPS_FILE")
    answers.add_window_options(parser)
    answers.add_speech_options(parser)
    moments.add_clips_option(output := answers.add_options(parser))
    moments.add_text_options(output)
    options = parser.parse_args(argv)
    check_outputs([options.html, *moments.text_files(options)], [*answers.inputs(options), options.steps])
    moments.check_clips(options.clips, options.video)

    steps = read_steps(options.steps)
    finder, source = answers.open_video(options, steps)
    model, video, found = finder.model, finder.video, finder.align(steps)
    lanes = [(answer.sentence, answer.grounding, "" if answer.hits else "not found") for answer in found]
    rows = [
        (str(number), step, status, answers.matched(*answer.hits), *answers.cells(grounding, *answer.hits))
        for number, (answer, (step, grounding, status)) in enumerate(zip(found, lanes, strict=True), 1)
    ]
    table = answers.table(("", "Step", "", "Matched"), rows, optional=["Matched"])
    document = Document(answers.heading(model, video), [table], [*answers.notes(found), *source])
    try:
        answers.show(options, answers.records(found, ordered=True), document)
    finally:
        moments.write_texts(options, found)
        answers.write_page(options.html, model, video, lanes, finder.window, aligned=True)
        moments.write_clips(options.clips, [(options.video, answer) for answer in found])
