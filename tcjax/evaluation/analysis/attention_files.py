"""A model from another framework, as a folder of attention arrays and a file of predictions."""

import collections
import contextlib
import logging
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tcjax.data.annotations import Annotations, Probes, Query
from tcjax.data.events import sentence_key
from tcjax.data.features.files import MAX_VALUES
from tcjax.data.probes import order_questions
from tcjax.errors import InputError
from tcjax.evaluation.analysis.sources import checked_attention
from tcjax.evaluation.prediction import Prediction
from tcjax.io import fields, files, overwrites
from tcjax.io.fields import at, quote, required
from tcjax.timeline import Attention, OrderQuestion

VERSION_KEY, VERSION = "tcjax_attention", 1

_ORDER_KEYS = ("first", "second", "relation")
_SHIFTED = "shifted"

_Subject = tuple[str, ...]
"""What a file is about: a video, and then a sentence, that and `_SHIFTED`, or an order question's parts."""

_logger = logging.getLogger(__name__)


class FileSource:
    """Each .npz file names its own video and sentence, and its arrays are read only when they are needed."""

    def __init__(
        self, folder: Path, annotations: Annotations, predictions: Sequence[Prediction | None] | None = None
    ) -> None:
        self._predictions: dict[str, list[Prediction | None]] = collections.defaultdict(list)
        for index, query in enumerate(annotations.queries):
            self._predictions[query.video].append(predictions[index] if predictions else None)
        with files.file_errors(folder):
            paths = sorted(p for p in folder.iterdir() if p.suffix.lower() == ".npz" and p.name[:2] != "._")
        if not paths:
            raise InputError(f"{folder}: no attention here; expected a .npz file for each query")
        overwrites.reading(paths)
        self._files: dict[_Subject, dict[_Subject, list[Path]]] = {}
        for path in paths:
            subject = _read_subject(path)
            self._files.setdefault(_loose(subject), {}).setdefault(subject, []).append(path)
        self._check_belong_to(annotations)

    def predictions(self, video: str, queries: Sequence[Query]) -> list[Prediction | None]:
        return self._predictions[video]

    def attention(self, video: str, sentences: Sequence[str]) -> list[Attention | None]:
        return [next(iter(self._read((video, sentence), ["weights"])), None) for sentence in sentences]

    def shifted_attention(self, query: Query) -> Attention | None:
        return next(iter(self._read((query.video, query.sentence, _SHIFTED), ["weights"])), None)

    def order_attention(self, video: str, questions: Sequence[OrderQuestion]) -> list[list[Attention]]:
        names = ["first_weights", "second_weights"]
        return [self._read((video, q.first, q.second, q.relation), names) for q in questions]

    def _read(self, subject: _Subject, names: Sequence[str]) -> list[Attention]:
        """From the files with these very words or, failing that, with other case and punctuation."""
        alike = self._files.get(_loose(subject))
        if not alike:
            return []
        first, *repeats = alike.get(subject) or [path for paths in alike.values() for path in paths]
        found = _read_attention(first, names)
        for repeat in repeats:  # as a sentence that is annotated twice leaves behind
            for ours, theirs in zip(found, _read_attention(repeat, names), strict=True):
                a, b = ours.weights, theirs.weights
                if a.shape != b.shape or not np.allclose(a, b, atol=1e-3):
                    raise InputError(f"{first} and {repeat} differ, but both are for {_describe(subject)}")
        return found

    def _check_belong_to(self, annotations: Annotations) -> None:
        wanted: list[_Subject] = []
        for query in annotations.queries:
            wanted += [
                (query.video, text) for text in (query.sentence, *(query.probes or Probes()).rephrasings)
            ]
            wanted.append((query.video, query.sentence, _SHIFTED))
        for video, queries in annotations.by_video().items():
            wanted += [(video, q.first, q.second, q.relation) for qs in order_questions(queries) for q in qs]
        known = set(map(_loose, wanted))
        strays = [item for key, alike in self._files.items() if key not in known for item in alike.items()]
        if not strays:
            return
        subject, (path, *_) = strays[0]
        if known.isdisjoint(self._files):
            raise InputError(
                f"{path.parent}: no file belongs to a query of {annotations.path}; {quote(path.name)} is for "
                f"{_describe(subject)}, and the first query is {_describe(wanted[0])}"
            )
        _logger.warning(
            "%s: %d files belong to no query of %s, and are not read; the first is for %s",
            *(path.parent, sum(len(paths) for _, paths in strays), annotations.path, _describe(subject)),
        )


def _loose(subject: _Subject) -> _Subject:
    video, *texts = subject
    return fields.video_in_path(video), *map(sentence_key, texts)


def _describe(subject: _Subject) -> str:
    return f"{', '.join(map(quote, subject[1:]))} in video {quote(subject[0])}"


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, Any]]:
    with at(path if path.name.isprintable() else f"{path.parent}: {quote(path.name)}"):
        try:
            with zipfile.ZipFile(path) as members:
                if any(member.file_size > 4 * MAX_VALUES for member in members.infolist()):
                    raise InputError(f"an array is over the limit of {4 * MAX_VALUES:,} bytes")
            with np.load(path, allow_pickle=False) as archive:
                yield archive
        except InputError:
            raise
        except Exception as error:  # on a damaged file, each library raises types of its own
            raise InputError(f"unreadable ({quote(str(error))})") from None


def _read_subject(path: Path) -> _Subject:
    with _opened(path) as archive:
        names = _ORDER_KEYS if "first" in archive else ("sentence",)
        labels = {name: _plain(archive[name]) for name in (VERSION_KEY, "video", *names) if name in archive}
        required(labels, VERSION_KEY, str)
        files.check_version(labels, VERSION_KEY, VERSION)
        video = required(labels, "video", fields.video_in_path)
        shifted = [_SHIFTED] * (_SHIFTED in archive and _plain(archive[_SHIFTED]) in (True, 1))
        return video, *(required(labels, name, fields.words) for name in names), *shifted


def _read_attention(path: Path, names: Sequence[str]) -> list[Attention]:
    with _opened(path) as archive:
        if absent := [name for name in (*names, "times") if name not in archive]:
            raise InputError(f"{absent[0]!r} is missing")
        return [checked_attention(archive[name], archive["times"]) for name in names]


def _plain(array: np.ndarray) -> Any:
    value = array.item() if math.prod(array.shape) == 1 else array.shape
    return value.decode(errors="replace") if isinstance(value, bytes) else value
