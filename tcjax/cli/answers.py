"""What `ground`, `verify`, `align` and `search` share: their model, and the forms of their answers."""

import argparse
import contextlib
import json
import logging
import shlex
import textwrap
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tcjax.asking.finder import Answer, Finder, Hit, open_speech
from tcjax.cli import arguments, model_options
from tcjax.errors import InputError, printable
from tcjax.io import fields, files
from tcjax.io.fields import Record
from tcjax.loading import LoadedModel
from tcjax.loading.feature_kind import check_source
from tcjax.media.subtitles import file_beside
from tcjax.media.timed_text import read_cues
from tcjax.report.document import Document, Table, print_document
from tcjax.report.spans import during
from tcjax.timeline import Grounding, Moment, Span, Video
from tcjax.timeline.clock import format_clock

_logger = logging.getLogger(__name__)


def add_video_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("video", type=Path, metavar="VIDEO", help="a video file, or a file of its features")


def add_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Adds the options for the model and for the output, and returns the group of the latter."""
    group = parser.add_argument_group("the model")
    add = group.add_argument
    add("--run", help="a run folder, a SigLIP or a Video-LLM (default: zero-shot SigLIP)")
    add("--clip-seconds", type=float, metavar="S", help="seconds between frames (0.5; in search, 2)")
    arguments.add_max_frames_option(group)
    arguments.add_encoder_option(group)
    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print JSON instead of a table")
    group.add_argument("--html", type=Path, metavar="FILE", help="also write a page with the video")
    return group


def add_window_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--from", dest="start", type=time, metavar="TIME", help="look only from here on: seconds, or 1:05")
    add("--to", dest="end", type=time, metavar="TIME", help="look only up to here")


def add_literal_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--literal", action="store_true", help='take "after", "first" and so on as any words')


def add_speech_options(parser: argparse.ArgumentParser, *, one_video: bool = True) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--no-subtitles", action="store_true", help="search the picture alone")
    if one_video:
        add("--subtitles", type=Path, metavar="FILE", help="what is said, as SRT or WebVTT")


def inputs(options: argparse.Namespace) -> list[Path | None]:
    """The video and its subtitles, which no output may replace."""
    beside = None if options.no_subtitles or not options.video.exists() else file_beside(options.video)
    return [options.video, options.subtitles or beside]


def time(text: str) -> float:
    with contextlib.suppress(InputError):
        if (seconds := fields.seconds(text.strip().removesuffix("s"))) >= 0:
            return seconds
    raise argparse.ArgumentTypeError(f"expected a time such as 65.5 or 1:05.5, found {text!r}")


def window(options: argparse.Namespace, duration: float) -> Span | None:
    """An end that is only rounded up, as players show it, stands for the end of the video."""
    if options.start is None and options.end is None:
        return None
    start, end = options.start or 0.0, duration if options.end is None else options.end
    if options.end is not None and end <= start:
        raise InputError(f"the span must end after it starts, but it is {start:g} to {end:g} s")
    if start >= duration or end > duration + 1:
        raise InputError(f"{options.video} lasts {duration:g} s and has no span {start:g} to {end:g}")
    return Span(start, min(end, duration))


def open_video(options: argparse.Namespace, sentences: Sequence[str]) -> tuple[Finder, list[str]]:
    """Faults show in the order of their cost: before a model is fetched, and before the video is encoded.

    The notes name the subtitles, if they were found and not given.
    """
    if duration := check_source(options.video):
        window(options, duration)
    if options.subtitles:
        read_cues(options.subtitles, may_be_damaged=True)
    model = model_options.load_model(options)
    model.check_sentences(sentences)
    video = model.video(options.video)
    speech = None if options.no_subtitles else open_speech(video, options.subtitles)
    source = [f"What is said is read from {speech.file}."] if speech and not options.subtitles else []
    if source and options.json:
        _logger.info("%s", printable(source[0]))
    return Finder(
        model, video, speech, window(options, video.duration), getattr(options, "literal", False)
    ), source


def suggest_subtitles(video: Path) -> None:
    command = shlex.join(["whisper", str(video), "--output_format", "srt", "--output_dir", str(video.parent)])
    _logger.info("To search what is said too, make subtitles with Whisper: %s", command)


def records(answers: Sequence[Answer], *, ordered: bool = False) -> list[Record]:
    """The JSON form. No span is an empty one: at 0 or, among `ordered` steps, where the last one ended."""
    entries, clock_time = [], 0.0
    for sentence, grounding, hits, reading in answers:
        best, *others = grounding.moments or [Moment(clock_time, clock_time, 0.0)]
        clock_time = best.end if ordered else 0.0
        entry = {"sentence": sentence, **_moment(best), "present": grounding.present}
        entry |= {"alternatives": [_moment(moment) for moment in others]}
        entry |= details(grounding.probability, grounding.text)
        entry["occurrences"] = [
            _moment(hit.moment) | {"matched": _sources(hit)} | ({"said": hit.said} if hit.said else {})
            for hit in hits
        ]
        entries.append(entry | ({"reading": reading} if reading else {}))
    return entries


def details(probability: float | None, text: str | None) -> Record:
    rounded = None if probability is None else round(probability, 4)
    return {"probability": rounded} | ({} if text is None else {"text": text})


def table(labels: Sequence[str], rows: Sequence[Sequence[str]], optional: Collection[str] = ()) -> Table:
    """Rows of labels and `cells`. An `optional` column is left out if it says nothing but "picture"."""
    header = *labels, "Start", "End", "Probability"
    kept = [
        n
        for n, name in enumerate(header)
        if name not in optional or {row[n] for row in rows} - {"", "picture"}
    ]
    return Table("", [header[n] for n in kept], [[row[n] for n in kept] for row in rows], len(kept) - 3)


def cells(grounding: Grounding, hit: Hit | None = None) -> tuple[str, str, str]:
    """The times of an occurrence, if there is one, and the probability that decides whether there is."""
    chance = (
        "" if grounding.probability is None else f"{hit.moment.score if hit else grounding.probability:.2f}"
    )
    return (format_clock(hit.moment.start), format_clock(hit.moment.end), chance) if hit else ("", "", chance)


def matched(hit: Hit | None = None) -> str:
    if not hit or not hit.said:
        return "picture" if hit else ""
    return f'{" and ".join(_sources(hit))}: "{textwrap.shorten(hit.said, 60, placeholder=" ...")}"'


def notes(answers: Sequence[Answer]) -> list[str]:
    """How time words were read, and what a model that answers in words said."""
    said = [(answer.sentence, text) for answer in answers if (text := answer.grounding.text) is not None]
    return [*readings(answers), *(f'For "{sentence}" it said: {text}' for sentence, text in said)]


def readings(answers: Sequence[Answer]) -> list[str]:
    return [f'"{answer.sentence}" was read as: {answer.reading}' for answer in answers if answer.reading]


def heading(model: LoadedModel, video: Video) -> str:
    return f"{video.path.name if video.path else video.id} ({format_clock(video.duration)}), by {model.name}"


def show(options: argparse.Namespace, result: Any, document: Document) -> None:
    if options.json:
        print(json.dumps(result, indent=2, allow_nan=False))
    else:
        print_document(document)


def write_page(
    path: Path | None,
    model: LoadedModel,
    video: Video,
    lanes: Sequence[tuple[str, Grounding, str]],
    window: Span | None = None,
    *,
    aligned: bool = False,
    ranking: Table | None = None,
) -> None:
    """Writes `--html`, if it was asked for. A lane is a sentence, its answer, and a word on its status."""
    if path:
        from tcjax.report.video_page import Lane, video_page

        window = None if window == (0, video.duration) else window
        shown = [Lane(*lane) for lane in lanes]
        files.write_text(
            path, [video_page(video, model.name, shown, window, aligned=aligned, ranking=ranking)]
        )
        if video.path:
            held = f"the video from {during(window)}" if window else "the whole video"
            _logger.info("%s holds %s, which whoever gets the page can watch", path, held)


def _moment(moment: Moment) -> Record:
    return {"start": round(moment.start, 3), "end": round(moment.end, 3), "score": round(moment.score, 4)}


def _sources(hit: Hit) -> list[str]:
    return ["picture"] * hit.seen + ["speech"] * bool(hit.said)
