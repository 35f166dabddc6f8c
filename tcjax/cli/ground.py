"""Finds every time that each sentence happens in a video, and says so if it seems not to.

What is said counts too, where the video has subtitles. With no sentence, it asks for one after another.

examples:
  tcjax ground holiday.mp4 "a dog runs into the sea" "fireworks at night"
  tcjax ground holiday.mp4 "the second time there are fireworks" --clips found/
  tcjax ground talk.mp4 "they discuss the budget" --subtitles talk.srt --from 10:00
  tcjax ground kitchen.mp4 "whisk the eggs" --run runs/cooking --json
  tcjax ground clip.mp4 "a dog barks" --run HuggingFaceTB/SmolVLM2-256M-Video-Instruct --read attention
"""

import argparse
import dataclasses
from collections.abc import Iterator, Sequence

from tcjax.asking.finder import Answer
from tcjax.cli import answers, arguments, model_options, moments
from tcjax.cli.outputs import check_outputs
from tcjax.cli.prompt import answer_lines
from tcjax.report.document import Document

_ALTERNATIVES = 3


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    finder, source = answers.open_video(options, options.sentences)
    model, video = finder.model, finder.video
    if video.path and not finder.speech and not options.no_subtitles:
        answers.suggest_subtitles(video.path)
    so_far: list[Answer] = []

    def ask(*sentences: str) -> None:
        so_far.extend(found := [_best(answer, options.top) for answer in finder.ground(sentences)])
        rows = [row for answer in found for row in _rows(answer)]
        table = answers.table(("Sentence", "", "Matched"), rows, optional=["Matched"])
        document = Document(answers.heading(model, video), [table], [*answers.notes(found), *source])
        try:
            answers.show(options, answers.records(found), document)
        finally:  # neither a closed pipe nor a full disk may cost the other its result
            moments.write_texts(options, so_far)
            lanes = [(answer.sentence, answer.grounding, _status(answer)) for answer in so_far]
            answers.write_page(options.html, model, video, lanes, finder.window)
            moments.write_clips(options.clips, [(options.video, answer) for answer in found])

    if options.sentences:
        ask(*options.sentences)
    else:
        answer_lines(ask)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = arguments.Parser("ground", __doc__)
    answers.add_video_argument(parser)
    parser.add_argument("sentences", nargs="*", metavar="SENTENCE", help="each in quotes")
    answers.add_window_options(parser)
    answers.add_literal_option(parser)
    answers.add_speech_options(parser)
    model_options.add_options(parser.add_argument_group("how it is asked"))
    output = answers.add_options(parser)
    output.add_argument("--top", type=arguments.count, metavar="N", help="at most N spans a sentence")
    moments.add_clips_option(output)
    moments.add_text_options(output)
    options = parser.parse_intermixed_args(argv)
    if options.route and options.read == "attention":
        parser.error("--route takes a second look at an answer in words, so not with --read attention")
    check_outputs([options.html, *moments.text_files(options)], answers.inputs(options))
    moments.check_clips(options.clips, options.video)
    return options


def _best(answer: Answer, top: int | None) -> Answer:
    """Without `top`, every occurrence stays."""
    ranks = {moment.span: rank for rank, moment in enumerate(answer.grounding.moments)}
    kept = sorted(answer.hits, key=lambda hit: ranks[hit.moment.span])[:top]
    spans = answer.grounding.moments[: top or max(_ALTERNATIVES, len(kept))]
    return answer._replace(grounding=dataclasses.replace(answer.grounding, moments=spans), hits=sorted(kept))


def _status(answer: Answer) -> str:
    return (
        ""
        if answer.hits
        else "seems absent"
        if answer.grounding.moments or answer.reading
        else "no span given"
    )


def _rows(answer: Answer) -> Iterator[tuple[str, ...]]:
    if not answer.hits:
        yield answer.sentence, _status(answer), "", *answers.cells(answer.grounding)
    for count, hit in enumerate(answer.hits):
        labels = ("", "and") if count else (answer.sentence, "")
        yield *labels, answers.matched(hit), *answers.cells(answer.grounding, hit)
