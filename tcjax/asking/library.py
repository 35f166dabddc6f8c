"""Searches a folder of videos. An index picks the likeliest, and the model then reads only those."""

import contextlib
import functools
import logging
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from tcjax.asking.finder import Answer, Finder, open_speech
from tcjax.asking.vector_index import Entry, VectorIndex
from tcjax.data.features.encoder_names import identity
from tcjax.errors import InputError, printable
from tcjax.io.digests import digest, file_state
from tcjax.io.fields import FEATURE_SUFFIXES, VIDEO_SUFFIXES
from tcjax.io.files import file_errors
from tcjax.io.progress import progress_bar
from tcjax.loading import LoadedModel
from tcjax.media import listing
from tcjax.media.subtitles import file_beside
from tcjax.models.answering import sigmoid
from tcjax.models.zero_shot import frames, speech, words
from tcjax.models.zero_shot.model import ZeroShot
from tcjax.runtime import cache_folder
from tcjax.timeline import Video
from tcjax.timeline.chains import alignment_cost
from tcjax.timeline.time_words import events, read_time_words

_logger = logging.getLogger(__name__)

_INDEX_VERSION = 3  # raise it when the same files would give another index
STRIDE = 4  # a frame every two seconds
_SPEECH = "speech"  # its space in the index; the others are named for their encoders

# The model reads this much for a question, where opening a video counts as some seconds of it.
_READ_SECONDS, _OPENING_SECONDS = 15 * 3600, 600
_SPARE_VIDEOS = 5

T = TypeVar("T")


class Match(NamedTuple):
    cost: float
    path: Path
    answers: Sequence[Answer]

    @property
    def present(self) -> bool:
        """Whether at least half of the sentences are found."""
        return 2 * sum(answer.grounding.present for answer in self.answers) >= len(self.answers)


def library_files(folder: Path) -> list[Path]:
    """The videos, and the feature files that do not stand for one of them."""
    found = list(listing.files_under(folder, {*VIDEO_SUFFIXES, *FEATURE_SUFFIXES}))
    videos = {path.stem for path in found if path.suffix.lower() in VIDEO_SUFFIXES}
    if found:
        return [path for path in found if path.suffix.lower() in VIDEO_SUFFIXES or path.stem not in videos]
    raise InputError(f"{folder}: no videos here; expected {', '.join(VIDEO_SUFFIXES)} files")


class Library:
    """Follows the folder: every search first takes in new, changed and removed files.

    Only the zero-shot model has an index. Any other reads every video, as it does too if `exhaustive`.

    Attributes:
        paths: The files at the last search.
        unreadable: The state of those that were reported and left out.
    """

    def __init__(
        self,
        folder: Path,
        model: LoadedModel,
        *,
        subtitles: bool = True,
        literal: bool = False,
        exhaustive: bool = False,
    ) -> None:
        self._folder, self._model, self._subtitles, self._literal = folder, model, subtitles, literal
        self._is_zero_shot = isinstance(model.model, ZeroShot)
        self._index = self._open_index() if self._is_zero_shot and not exhaustive else None
        self.paths: list[Path] = []
        self.unreadable: dict[Path, str] = {}
        self.has_speech = False

    def refresh(self) -> None:
        self._refreshed(lambda index: None)

    def _refreshed(self, use: Callable[[VectorIndex], T]) -> T | None:
        """Takes in the folder's changes, then uses the index, if any. A damaged one is made anew, once."""
        self.paths = library_files(self._folder)
        states = {path: self._state(path) for path in self.paths}
        self.unreadable = {
            path: state for path, state in self.unreadable.items() if states.get(path) == state
        }
        for is_first_try in (True, False) if self._index else ():
            assert self._index is not None
            try:
                self._update(self._index, states)
                return use(self._index)
            except sqlite3.Error as error:
                if not (is_first_try and _is_damage(error)):
                    raise InputError(f"{self._index_file}: the index cannot be written: {error}") from None
                self._index.close()
                self._index = self._new_index(error)
        return None

    def _update(self, index: VectorIndex, states: Mapping[Path, str]) -> None:
        current = {self._name(path): state for path, state in states.items()}
        for name in [name for name, entry in index.entries.items() if current.get(name) != entry.state]:
            index.remove(name)
        for path in self._readable([p for p in self.paths if self._name(p) not in index.entries], "Indexing"):
            with self._reporting(path):
                video = self.video(path)
                spaces = {video.encoder or "": self._model.summary(video)}
                said = open_speech(video) if self._subtitles else None
                if said and said.vectors is not None:
                    spaces[_SPEECH] = said.vectors
                entry = Entry(
                    states[path], video.duration, *((len(said.cues), said.vocabulary) if said else ())
                )
                index.add(self._name(path), entry, spaces)
        self.has_speech = any(entry.vocabulary for entry in index.entries.values())

    def search(self, sentences: Sequence[str], top: int) -> list[Match]:
        """The best videos for a sentence, or for several in their order."""
        self._model.check_sentences(sentences)
        matches = []
        shortlist = self._refreshed(lambda index: self._shortlist(index, sentences, top))
        for path in self._readable(self.paths if shortlist is None else shortlist, "Searching"):
            with self._reporting(path):
                video = self.video(path)
                said = open_speech(video) if self._subtitles else None
                self.has_speech |= said is not None
                finder = Finder(self._model, video, said, literal=self._literal)
                answers = finder.align(sentences) if len(sentences) > 1 else finder.ground(sentences)
                matches.append(Match(alignment_cost([answer.grounding for answer in answers]), path, answers))
        if not matches:
            raise InputError(f"{self._folder}: none of its {len(self.paths):,} files could be searched")
        return sorted(matches, key=lambda match: (match.cost, match.path))[:top]

    def video(self, path: Path) -> Video:
        """Unless it was given a rate, the zero-shot model encodes a quarter of its usual frames."""
        kind = self._model.features
        if not (kind and self._is_zero_shot) or kind.clip_seconds or path.suffix.lower() in FEATURE_SUFFIXES:
            return self._model.video(path)
        from tcjax.pretrained.video_features import video_features

        return video_features(path, kind.open_encoder(), stride=STRIDE)

    def _shortlist(self, index: VectorIndex, sentences: Sequence[str], top: int) -> list[Path]:
        """By the chance that each part happens at all, whatever the order."""
        paths = {name: path for path in self.paths if (name := self._name(path)) in index.entries}
        efforts = {name: index.entries[name].duration + _OPENING_SECONDS for name in paths}
        if sum(efforts.values()) <= _READ_SECONDS:
            return list(paths.values())
        alone, cost = len(sentences) == 1, functools.partial(self._costs, index, paths)
        totals = sum(map(cost, sentences), np.zeros(len(paths)))
        if alone and not self._literal and (parts := events(read_time_words(sentences[0]))) != sentences:
            totals = np.minimum(totals, sum(map(cost, parts)))
        costs = dict(zip(paths, totals.tolist(), strict=True))
        ranked = sorted(costs, key=costs.__getitem__)
        affordable = int(np.searchsorted(np.cumsum([efforts[name] for name in ranked]), _READ_SECONDS))
        return [paths[name] for name in ranked[: max(affordable, top + _SPARE_VIDEOS)]]

    def _costs(self, index: VectorIndex, paths: Mapping[str, Path], text: str) -> np.ndarray:
        """For each video, -log of the chance that it shows the text, or speaks of it."""
        odds = dict.fromkeys(paths, -np.inf)
        for space in index.spaces():
            if space != _SPEECH:
                found = index.scan(space, self._model.directions(space or None)([text])[0])
                own = {n: frames.presence(found[n], index.entries[n].duration) for n in paths if n in found}
            elif speech.sentence_encoder():
                found = index.scan(space, speech.meaning(text))
                own = {n: speech.presence(found[n], 0, index.entries[n].cues) for n in paths if n in found}
            else:
                continue
            odds |= {name: max(odds[name], value) for name, value in own.items()}
        stems = words.stems(words.topic(text))
        for name, path in paths.items():
            entry = index.entries[name]
            if words.may_say(entry.vocabulary, stems) and (
                said := open_speech(Video(name, entry.duration, path=path))
            ):
                odds[name] = said.cue_odds(text).max(initial=odds[name])
        return -np.log(sigmoid(list(odds.values())) + 0.01)

    def _readable(self, paths: Sequence[Path], title: str) -> Iterator[Path]:
        if paths := [path for path in paths if path not in self.unreadable]:
            with progress_bar(title, len(paths), "videos") as advance:
                for path in paths:
                    yield path
                    advance(1)

    @contextlib.contextmanager
    def _reporting(self, path: Path) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.unreadable[path] = self._state(path)
            _logger.warning("%s; it is left out", printable(str(error)))

    def _name(self, path: Path) -> str:
        """SQLite takes only Unicode, which a file's name need not be."""
        return ascii(path.parts[len(self._folder.parts) :])

    def _state(self, path: Path) -> str:
        try:
            files = [path, file_beside(path) if self._subtitles else None]
            return digest([tuple(file_state(file)) for file in files if file])
        except InputError:  # which reading it will report
            return ""

    @property
    def _index_file(self) -> Path:
        rate = self._model.features and self._model.features.clip_seconds
        key = digest(str(self._folder.resolve()), identity(self._model.fingerprint), rate, self._subtitles)
        return cache_folder() / "libraries" / f"{key}.v{_INDEX_VERSION}.sqlite"

    def _open_index(self) -> VectorIndex:
        try:
            self._index_file.parent.mkdir(parents=True, exist_ok=True)
            return VectorIndex(self._index_file)
        except (OSError, sqlite3.Error) as error:  # a damaged or read-only cache only costs time
            if _is_damage(error):
                return self._new_index(error)
            _logger.warning("%s: the index cannot be kept here: %s", self._index_file, error)
            return VectorIndex(None)

    def _new_index(self, damage: Exception) -> VectorIndex:
        _logger.warning("%s: %s; the index is made anew", self._index_file, damage)
        with file_errors(self._index_file):
            self._index_file.unlink(missing_ok=True)
        return self._open_index()


def _is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
