"""Puts an ordered list of steps on a video's timeline. Steps may be apart, and some may never happen.

STEPS_FILE has one step a line, with or without numbers or bullets. A JSON list, or the text of an SRT or
WebVTT file, will also do.

examples:
  tcjax align pancakes.mp4 steps.txt --clips steps/
  tcjax align pancakes.mp4 steps.txt --html pancakes.html --vtt pancakes.vtt --chapters chapters.txt
"""

from collections.abc import Sequence
from pathlib import Path

from tcjax.asking.finder import Finder
from tcjax.cli import answers, arguments, moments
from tcjax.cli.outputs import check_outputs
from tcjax.data.steps import read_steps
from tcjax.report.document import Document


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments.Parser("align", __doc__)
    answers.add_video_argument(parser)
    parser.add_argument("steps", type=Path, metavar="STEPS_FILE")
    answers.add_window_options(parser)
    moments.add_clips_option(output := answers.add_options(parser))
    moments.add_text_options(output)
    options = parser.parse_args(argv)
    check_outputs([options.html, *moments.text_files(options)], [options.video, options.steps])
    moments.check_clips(options.clips, options.video)

    steps = read_steps(options.steps)
    model, video = answers.open_video(options, steps)
    window = answers.window(options, video.duration)
    found = Finder(model, video, window=window).align(steps)
    lanes = [(answer.sentence, answer.grounding, "" if answer.hits else "not found") for answer in found]
    rows = [
        (str(number), step, status, *answers.cells(grounding, *answer.hits))
        for number, (answer, (step, grounding, status)) in enumerate(zip(found, lanes, strict=True), 1)
    ]
    table = answers.table(("", "Step", ""), rows)
    document = Document(answers.heading(model, video), [table], answers.notes(found))
    try:
        answers.show(options, answers.records(found, ordered=True), document)
    finally:
        moments.write_texts(options, found)
        answers.write_page(options.html, model, video, lanes, window, aligned=True)
        moments.write_clips(options.clips, [(options.video, answer) for answer in found])
