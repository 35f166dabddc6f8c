"""Which file is which in a data set's folder, as its publisher ships it."""

import contextlib
import re
from collections.abc import Collection
from pathlib import Path

from tcjax.data.annotations import read_annotations, read_durations
from tcjax.data.annotations.queries import TEST, TRAIN, VALIDATION, split_name
from tcjax.errors import InputError
from tcjax.io.fields import VIDEO_SUFFIXES
from tcjax.io.storage import located, storage_errors

TABLES = (".csv", ".tsv", ".xlsx")
SUFFIXES = (".json", ".jsonl", ".txt", *TABLES)

_SUBFOLDERS = ("data", "annotations")
_CON = {"con", "consistency"}
_DURATIONS = re.compile(
    r"charades(_v1_\w+\.csv|\.json)|(.*[\W_])?(durations?|lengths?)[\W_].*", re.IGNORECASE
)
_COMPANIONS = {"ids", "preds", "predictions"}
_SECONDARY = {"subs"}  # Moment-DETR's subtitles, for pretraining
_SPLITS = {TRAIN, VALIDATION, TEST}


def words(file: Path) -> set[str]:
    """The words in a file's name, with one spelling for each split. `FILE#SPLIT` gives only the split."""
    split = file.suffix.partition("#")[2]
    return set(map(split_name, re.findall("[a-z]+", (split or file.stem).lower())))


def is_con(file: Path) -> bool:
    return bool(words(file) & _CON)


def annotation_files(root: Path) -> list[Path]:
    """The files that may hold queries. Lists of ids, durations, subtitles and predictions are left out."""
    found = [file for file in _files(root) if not _is_companion(file)]
    main = [file for file in found if not words(file) & _SECONDARY]
    covered = {word for file in main for word in words(file)} & _SPLITS
    return [file for file in found if file in main or not words(file) & covered]


def named(root: Path, split: str, *, con: bool = False) -> list[Path]:
    """The annotation files that are named for a split, and that are or are not marked as CON's."""
    return [file for file in annotation_files(root) if split in words(file) and is_con(file) == con]


def of_other_kinds(root: Path) -> list[Path]:
    """The files in a local folder that are named for a split, but are neither annotations nor videos."""
    found = sorted(file for listing in _listings(root) for file in listing if words(file) & _SPLITS)
    return [f for f in found if f.is_file() and f.suffix.lower() not in (*SUFFIXES, *VIDEO_SUFFIXES)]


def duration_files(root: Path) -> list[Path]:
    return [file for file in _files(root) if _DURATIONS.fullmatch(file.name)]


def stated_durations(candidates: Collection[Path]) -> dict[str, float]:
    """What any of these files says of the videos' durations. One that says nothing is no fault."""
    durations: dict[str, float] = {}
    for file in candidates:
        with contextlib.suppress(InputError):
            durations |= read_durations(file)
    return durations


def _is_companion(file: Path) -> bool:
    """Whether a file is named like a list of ids, durations or predictions, and holds no queries."""
    if file.name.upper().startswith(("README", "LICEN")):
        return True
    if not (words(file) & _COMPANIONS or _DURATIONS.fullmatch(file.name)):
        return False
    with contextlib.suppress(InputError):
        return not read_annotations(file).queries
    return True


def _files(root: Path) -> list[Path]:
    """The files in `root` or, if none is named for a split, those in its `data/` or `annotations/`."""
    found = [[f for f in own if f.suffix.lower() in SUFFIXES] for own in _listings(root)]
    return next((own for own in found if any(words(f) & _SPLITS for f in own)), found[0])


def _listings(root: Path) -> list[list[Path]]:
    """What `root` and each of those subfolders holds, without hidden files and editors' lock files."""
    with storage_errors(root):
        folders = [root, *(root / name for name in _SUBFOLDERS if located(root / name).is_dir())]
        return [
            sorted(folder / entry.name for entry in located(folder).iterdir() if entry.name[0] not in ".~")
            for folder in folders
        ]
