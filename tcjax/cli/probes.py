"""Makes probes from ordinary annotations.

kinds:
  con     a full CON file: shifts, with rephrasings, false sentences and sub-questions by a language model
  order   event-order (EOJ) questions with their answers, as JSON Lines
  shifts  a CON file whose shifted spans never overlap the original, for `tcjax eval`
  rivals  the same, with false sentences that are true elsewhere in their video
  vtune   grounding and verification training pairs, in VTune's form

examples:
  tcjax probes shifts test.txt --features clip/ --clip-seconds 1 --out con_test.json
  tcjax probes con test.json --llm http://localhost:8000/v1 --llm-model Qwen/Qwen3-8B --out con_test.json
  tcjax probes con test.json --llm my_model.py:reply --out con_test.json
"""

import argparse
import dataclasses
import functools
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tcjax.cli import arguments
from tcjax.cli.outputs import check_outputs
from tcjax.cli.subject import import_object
from tcjax.data import probes
from tcjax.data.annotations import Annotations
from tcjax.data.annotations.queries import TEST, TRAIN, VALIDATION
from tcjax.data.features import Features
from tcjax.data.written_probes import Writer
from tcjax.errors import InputError, printable
from tcjax.evaluation.scores import baselines
from tcjax.evaluation.video_folder import VideoFolder
from tcjax.io import files
from tcjax.io.chat_server import ChatServer
from tcjax.io.digests import digest
from tcjax.io.storage import is_remote
from tcjax.runtime import cache_folder

_WEAK = 10  # points of accuracy that the words alone may add to the commoner answer's

_logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    check_outputs([options.out], [options.annotations, *options.durations])
    defaults = (TRAIN,) if options.kind == "vtune" else (TEST, VALIDATION)
    hints = arguments.load_hints(options)
    annotations = _measured(
        arguments.load_annotations(options.annotations, hints, options.split, defaults), options
    )
    writer = _writer(options) if options.kind == "con" else None
    if writer:
        annotations = _written(annotations, writer)
    elif options.kind == "rivals":
        annotations = probes.with_rivals(annotations, options.seed)
    content, summary = _MAKERS[options.kind](annotations, options.seed)
    files.write_text(options.out, content)
    if writer:
        writer.journal.unlink()
    print(printable(f"Wrote {options.out} from {len(annotations.queries):,} queries: {summary}."))
    if options.kind in ("con", "rivals"):
        print(*_text_only(annotations), sep="\n")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = arguments.Parser("probes", __doc__)
    parser.add_argument("kind", choices=list(_MAKERS))
    parser.add_argument("annotations", type=Path, help="in any supported format")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the file to write")
    arguments.add_reading_options(parser, split="test, and train for vtune")
    parser.add_argument("--seed", type=arguments.seed, default=0, metavar="N", help="(default 0)")
    group = parser.add_argument_group("for the durations that the annotations lack")
    arguments.add_feature_options(group)
    group.add_argument("--videos", type=Path, metavar="DIR", help="a folder of video files")
    add = parser.add_argument_group("the language model, for con").add_argument
    add(
        "--llm",
        metavar="WHERE",
        help="an OpenAI-compatible address, or FILE.py:NAME of a function of the prompt",
    )
    add("--llm-model", metavar="NAME", help="the model at that address; a key is read from OPENAI_API_KEY")
    add(
        "--workers",
        type=arguments.count,
        metavar="N",
        help="prompts at once (4 to an address, 1 to a function)",
    )
    options = parser.parse_args(argv)
    if options.kind == "con" and not options.llm:
        parser.error("con needs --llm")
    if options.kind != "con" and (options.llm or options.llm_model or options.workers):
        parser.error("only con asks a language model")
    if options.features and options.videos:
        parser.error("--videos does not go with --features")
    return options


def _measured(annotations: Annotations, options: argparse.Namespace) -> Annotations:
    if not (options.features or options.videos):
        return annotations
    source = (
        VideoFolder(options.videos)
        if options.videos
        else Features(options.features, clip_seconds=options.clip_seconds)
    )
    source.require(
        unknown := [video for video in annotations.by_video() if video not in annotations.durations]
    )
    return annotations.with_durations({video: source.video(video, None).duration for video in unknown})


def _writer(options: argparse.Namespace) -> Writer:
    out = cache_folder() / "probes" / digest(str(options.out)) if is_remote(options.out) else options.out
    journal = out.with_name(f"{out.name}.partial")
    if not options.llm.lower().startswith(("http://", "https://")):
        if not callable(function := import_object(options.llm, "--llm")):
            raise InputError(f"--llm {options.llm}: expected a function from a prompt to text")
        return Writer(function, options.llm_model or Path(options.llm).name, journal, options.workers or 1)
    if not options.llm_model:
        raise InputError(f"--llm {options.llm}: name the model there with --llm-model")
    server = ChatServer(options.llm, options.llm_model, os.environ.get("OPENAI_API_KEY", "").strip())
    return Writer(server, options.llm_model, journal, options.workers or 4)


def _written(annotations: Annotations, writer: Writer) -> Annotations:
    """All that could go wrong without the model shows before it is asked."""
    probes.shifted_annotations(annotations, seed=0)
    if not (single := [query for query in annotations.queries if len(query.windows) == 1]):
        raise InputError(f"{annotations.path}: no query has exactly one span, which CON needs")
    track = functools.partial(arguments.track, description="Writing", unit="sentences")
    written = writer.with_probes(dataclasses.replace(annotations, queries=single), track)
    others = [query for query in annotations.queries if len(query.windows) != 1]
    return dataclasses.replace(written, queries=[*written.queries, *others])


def _text_only(annotations: Annotations) -> Iterator[str]:
    kept = dataclasses.replace(annotations, queries=[q for q in annotations.queries if len(q.windows) == 1])
    majority = baselines.majority_scores(kept)
    for name, score in baselines.text_only_scores(kept).items():
        label = "H-Verify" if "holistic" in name else "C-Verify"
        floor = f"the commoner answer gets {majority[name]:.1f}%"
        yield f"Text only, {label}: {score:.1f}% right without the video; {floor}."
        if score > majority[name] + _WEAK:
            _logger.warning("the %s probes are weak: their words give many of the answers away", label)


def _order(annotations: Annotations, seed: int) -> tuple[list[str], str]:
    if not (lines := list(files.json_lines(probes.order_records(annotations)))):
        raise InputError(
            f"{annotations.path}: no video has two distinct events of which one follows the other"
        )
    return lines, f"{len(lines):,} questions about {len(lines) // 8:,} pairs of events"


def _shifts(annotations: Annotations, seed: int, *, needed: bool = True) -> tuple[list[str], str]:
    videos = probes.shifted_annotations(annotations, seed)
    shifts = [shift for entry in videos.values() for shift in entry["shifted_timestamps"]]
    if needed and not any(shifts):
        raise InputError(f"{annotations.path}: no event has room to move without overlapping itself")
    unmoved, dropped = shifts.count(None), len(annotations.queries) - len(shifts)
    summary = (
        f"{len(shifts) - unmoved:,} shifted, {unmoved:,} kept without a shift (no room, or a repeat), "
        f"{dropped:,} left out (not exactly one span)"
    )
    return [json.dumps(videos), "\n"], summary


def _con(annotations: Annotations, seed: int) -> tuple[list[str], str]:
    count = sum(bool(query.probes) for query in annotations.queries if len(query.windows) == 1)
    content, summary = _shifts(annotations, seed, needed=False)
    return content, f"{count:,} with probes, model-labelled by {annotations.probe_writer}; {summary}"


def _rivals(annotations: Annotations, seed: int) -> tuple[list[str], str]:
    kept = [query.probes for query in annotations.queries if len(query.windows) == 1]
    if not (count := sum(len(own.misaligned) for own in kept if own)):
        raise InputError(f"{annotations.path}: no video has two sentences that happen apart")
    content, summary = _shifts(annotations, seed)
    return content, f"{count:,} false sentences, in place of any that it had; {summary}"


def _vtune(annotations: Annotations, seed: int) -> tuple[list[str], str]:
    if not (records := list(probes.vtune_records(annotations, seed))):
        raise InputError(f"{annotations.path}: no query has a span within its video")
    durations = annotations.durations
    windows = [(window, durations[query.video]) for query in annotations.queries for window in query.windows]
    usable = [(window, duration) for window, duration in windows if probes.within(window, duration)]
    clipped = sum(probes.within(window, duration) != window for window, duration in usable)
    dropped = len(windows) - len(usable)
    summary = f"{len(records):,} pairs; spans clipped: {clipped:,}; left out as empty: {dropped:,}"
    return ["[\n", ",\n".join(map(json.dumps, records)), "\n]\n"], summary


_MAKERS: dict[str, Callable[[Annotations, int], tuple[list[str], str]]] = {
    "con": _con,
    "order": _order,
    "shifts": _shifts,
    "rivals": _rivals,
    "vtune": _vtune,
}
