"""Checks whether a sentence happens within a span of a video, or else anywhere in it.

What is said counts too, where the video has subtitles.

examples:
  tcjax verify holiday.mp4 "a dog runs into the sea" 12.5 20
  tcjax verify holiday.mp4 "fireworks at night" 1:05 1:20 --json
"""

import argparse
from collections.abc import Sequence

from tcjax.cli import answers, arguments, model_options
from tcjax.cli.outputs import check_outputs
from tcjax.report.document import Document
from tcjax.report.spans import during
from tcjax.timeline import Grounding, Moment, Span


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    finder, source = answers.open_video(options, [options.sentence])
    model, video, (verdict, said) = finder.model, finder.video, finder.verify(options.sentence)
    span = finder.window or Span(0.0, video.duration)

    status = {True: "yes", False: "no", None: "no clear answer"}[verdict.yes]
    chance = "" if verdict.probability is None else f" (probability of yes: {verdict.probability:.2f})"
    notes = [f'"{options.sentence}" within {during(span)}: {status}{chance}']
    notes += [] if verdict.text is None else [f"It said: {verdict.text}"]
    notes += [f'The speech there has: "{said}"'] if said else []
    result = {"sentence": options.sentence, "start": span.start, "end": span.end, "present": verdict.yes}
    result |= answers.details(verdict.probability, verdict.text) | ({"said": said} if said else {})
    try:
        answers.show(options, result, Document(answers.heading(model, video), [], notes + source))
    finally:
        if options.html:
            score = float(bool(verdict.yes)) if verdict.probability is None else verdict.probability
            curve = model.ground(video, [options.sentence])[0].relevance if model.features else None
            shown = Grounding([Moment(*span, score)], curve, verdict.text, score)
            answers.write_page(options.html, model, video, [(options.sentence, shown, status)], span)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = arguments.Parser("verify", __doc__)
    answers.add_video_argument(parser)
    parser.add_argument("sentence", metavar="SENTENCE")
    parser.add_argument("start", type=answers.time, nargs="?", metavar="START", help="in seconds, or as 1:05")
    parser.add_argument("end", type=answers.time, nargs="?", metavar="END")
    answers.add_speech_options(parser)
    model_options.add_options(parser.add_argument_group("how it is asked"), grounds=False)
    answers.add_options(parser)
    options = parser.parse_intermixed_args(argv)
    if options.start is not None and options.end is None:
        parser.error("give both START and END, or neither")
    check_outputs([options.html], answers.inputs(options))
    return options
