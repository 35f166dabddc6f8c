"""Finds the moments that match a sentence or a paragraph, in all the videos of a folder.

A paragraph's sentences are looked for in their order. Each video is indexed the first time only. With no
TEXT, it asks for one after another.

examples:
  tcjax search videos/ "a dog runs into the sea" "fireworks at night" --clips found/
  tcjax search videos/ "Eggs are cracked into a bowl. They are whisked. A pancake is flipped." --top 3
"""

import argparse
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from tcjax.asking.finder import Hit
from tcjax.asking.library import Library, Match, library_files
from tcjax.cli import answers, arguments, model_options, moments
from tcjax.cli.outputs import check_outputs
from tcjax.cli.prompt import answer_lines
from tcjax.data.steps import split_sentences
from tcjax.errors import InputError
from tcjax.io.fields import VIDEO_SUFFIXES, Record
from tcjax.report.document import Document, Table


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    model = model_options.load_model(options)
    for text in options.texts:
        model.check_sentences(_sentences(text))
    library = Library(
        options.folder,
        model,
        subtitles=not options.no_subtitles,
        literal=options.literal,
        exhaustive=options.exhaustive,
    )
    library.refresh()
    suggest_subtitles = functools.cache(answers.suggest_subtitles)  # once

    def ask(*texts: str) -> None:
        found = {text: library.search(_sentences(text), options.top) for text in texts}
        first = library.paths[0]
        if not (library.has_speech or options.no_subtitles) and first.suffix.lower() in VIDEO_SUFFIXES:
            suggest_subtitles(first)
        hits = {text: [match for match in matches if match.present] for text, matches in found.items()}
        tables = [_table(options.folder, text, matches) for text, matches in hits.items() if matches]
        notes = [_nothing(options.folder, text, found[text][0]) for text in found if not hits[text]]
        notes += answers.readings([matches[0].answers[0] for matches in found.values()])
        skipped = f"; {len(library.unreadable):,} could not be read" if library.unreadable else ""
        heading = f"Videos searched: {len(library.paths):,}, by {model.name}{skipped}"
        try:
            result = [_record(text, match) for text, matches in found.items() for match in matches]
            answers.show(options, result, Document(heading, tables, notes))
        finally:
            if options.html:
                _, path, best = found[texts[0]][0]
                lanes = [(a.sentence, a.grounding, "" if a.hits else "not found") for a in best]
                ranking = _table(options.folder, texts[0], hits[texts[0]])
                video, aligned = library.video(path), len(lanes) > 1
                answers.write_page(options.html, model, video, lanes, aligned=aligned, ranking=ranking)
            listed = [(m.path, answer) for matches in hits.values() for m in matches for answer in m.answers]
            moments.write_clips(options.clips, listed)

    if options.texts:
        ask(*options.texts)
    else:
        answer_lines(ask)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = arguments.Parser("search", __doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="of videos, or else of feature files")
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="each in quotes, and searched on its own")
    parser.add_argument("--exhaustive", action="store_true", help="read every video, and use no index")
    answers.add_literal_option(parser)
    answers.add_speech_options(parser, one_video=False)
    output = answers.add_options(parser)
    output.add_argument("--top", type=arguments.count, default=10, metavar="N", help="videos to list (10)")
    moments.add_clips_option(output)
    options = parser.parse_intermixed_args(argv)
    for text in options.texts:
        _sentences(text)
    paths = library_files(options.folder)
    check_outputs([options.html], paths)
    moments.check_clips(options.clips, *paths)
    if options.clips and options.clips.resolve().is_relative_to(options.folder.resolve()):
        parts = options.clips.resolve().relative_to(options.folder.resolve()).parts
        if not any(part.startswith(".") for part in parts):
            raise InputError(f"{options.clips}: the clips would be searched too; choose a folder outside")
    return options


def _sentences(text: str) -> list[str]:
    if not (sentences := split_sentences(text)):
        raise InputError("TEXT is blank")
    return sentences


def _record(text: str, match: Match) -> Record:
    found = answers.records(match.answers, ordered=True)
    ranking = {"video": str(match.path), "cost": round(match.cost, 4), "moments": found}
    return ranking | {"query": text, "present": match.present}


def _nothing(folder: Path, text: str, closest: Match) -> str:
    return f'Nothing matches "{text}". The closest video is {closest.path.relative_to(folder)}.'


def _table(folder: Path, text: str, matches: Sequence[Match]) -> Table:
    def rows(match: Match) -> Iterator[tuple[str, ...]]:
        name = str(match.path.relative_to(folder))
        for answer in match.answers:
            step = answer.sentence if len(match.answers) > 1 else ""
            hits: Sequence[Hit | None] = answer.hits
            for hit in hits or [None]:
                status = "" if hit else "not found"
                yield name, step, status, answers.matched(hit), *answers.cells(answer.grounding, hit)
                name = ""

    labels = "Video", "Sentence", "", "Matched"
    table = answers.table(labels, [row for match in matches for row in rows(match)], optional=labels[1:])
    return dataclasses.replace(table, title=text)
