"""Writes a file of probes or of training pairs from ordinary annotations, and accounts for every query."""

import dataclasses
import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from tcjax.data import probes
from tcjax.data.annotations import Annotations
from tcjax.data.written_probes import Writer
from tcjax.errors import InputError
from tcjax.evaluation.journal import partial_file
from tcjax.evaluation.running import Source, Track
from tcjax.evaluation.scores import baselines
from tcjax.io import files

_WEAK = 10  # points of accuracy that the words alone may add to the commoner answer's

_logger = logging.getLogger(__name__)


def write_probes(
    kind: str,
    annotations: Annotations,
    out: Path,
    seed: int = 0,
    videos: Source | None = None,
    llm: Writer | None = None,
    track: Track = iter,
) -> list[str]:
    """Returns the lines of a summary.

    Args:
        kind: One of `KINDS`.
        videos: For the durations that the annotations lack.
        llm: Writes the probes of the kind "con". Its replies gather beside `out`, so the same call resumes.
    """
    if (kind == "con") != bool(llm):
        raise InputError("only con asks a language model" if llm else "con needs --llm")
    if videos:
        videos.require(
            unknown := [video for video in annotations.by_video() if video not in annotations.durations]
        )
        annotations = annotations.with_durations(
            {video: videos.video(video, None).duration for video in unknown}
        )
    if llm:
        annotations = _written(annotations, llm, partial_file(out), track)
    elif kind == "rivals":
        annotations = probes.with_rivals(annotations, seed)
    content, summary = KINDS[kind](annotations, seed)
    files.write_text(out, content)
    if llm:
        partial_file(out).unlink()
    judged = _text_only(annotations) if kind in ("con", "rivals") else ()
    return [f"Wrote {out} from {len(annotations.queries):,} queries: {summary}.", *judged]


def _written(annotations: Annotations, writer: Writer, journal: Path, track: Track) -> Annotations:
    """All that could go wrong without the model shows before it is asked."""
    probes.shifted_annotations(annotations, seed=0)
    if not (single := [query for query in annotations.queries if len(query.windows) == 1]):
        raise InputError(f"{annotations.path}: no query has exactly one span, which CON needs")
    written = writer.with_probes(dataclasses.replace(annotations, queries=single), journal, track)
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


KINDS: dict[str, Callable[[Annotations, int], tuple[list[str], str]]] = {
    "con": _con,
    "order": _order,
    "shifts": _shifts,
    "rivals": _rivals,
    "vtune": _vtune,
}
