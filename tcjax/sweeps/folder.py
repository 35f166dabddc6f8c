"""A sweep's folder, which several sweep files and several processes may share.

runs/ID/settings.json     one set of settings, whichever arms have them
runs/ID/seed-N/           an ordinary run, with trained.json and scores/ANNOTATIONS/TASK.json added
arms/SWEEP/ARM            a link to runs/ID
tables/SWEEP/ANNOTATIONS.md, which results.md puts together
"""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import filelock

from tcjax.errors import InputError
from tcjax.io import fields, files, storage
from tcjax.io.digests import digest, file_digest
from tcjax.io.fields import Record, quote, required
from tcjax.training.recipe import changed_settings, from_plain, from_stored, to_plain
from tcjax.training.run import DESCRIPTION
from tcjax.training.tasks import Recipe

VERSION_KEY, VERSION = "tcjax_sweep", 1
_SETTINGS, _TRAINED, _RESULTS = "settings.json", "trained.json", "results.md"

T = TypeVar("T")

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Trial:
    """One seed of one set of settings. `home` holds all the seeds."""

    home: Path
    seed: int

    @property
    def path(self) -> Path:
        return self.home / f"seed-{self.seed}"

    def lock(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self.home / f".seed-{self.seed}.lock")

    def is_trained(self) -> bool:
        return (self.path / _TRAINED).exists()

    def mark_trained(self, inputs: Mapping[str, str]) -> None:
        write_record(self.path / _TRAINED, {"weights": self._weights_now(), "inputs": dict(inputs)})

    def inputs(self) -> Record:
        """The fingerprints of what it was trained on."""
        return read_record(self.path / _TRAINED, lambda entry: required(entry, "inputs", fields.record))

    def weights(self) -> str:
        """A digest of the best weights, which must be those that training left."""
        left = read_record(self.path / _TRAINED, lambda entry: required(entry, "weights", fields.text))
        if left != self._weights_now():
            raise InputError(
                f"{self.path}: its weights changed after training; remove the folder to train it again"
            )
        return left

    def _weights_now(self) -> str:
        best = self.path / "best"
        return digest(*sorted(file_digest(file) for file in best.rglob("[!.]*") if file.is_file()))


def trained_trials(home: Path) -> list[Trial]:
    seeds = (marker.parent.name.removeprefix("seed-") for marker in home.glob(f"seed-*/{_TRAINED}"))
    return [Trial(home, seed) for seed in sorted(int(seed) for seed in seeds if seed.isdecimal())]


class SweepFolder:
    def __init__(self, path: Path) -> None:
        if storage.is_remote(path):
            raise InputError(f"{storage.located(path)}: a sweep needs links and locks, and so a file system")
        self.path, self.results = path, path / _RESULTS
        with files.file_errors(path):
            foreign = path.is_file() or (path / DESCRIPTION).exists()
            if foreign or (self.results.exists() and not (path / "tables").is_dir()):
                raise InputError(f"{path}: it exists and is not a sweep's folder; choose another --out")

    def begun(self, sweep: str, arms: Iterable[str]) -> dict[str, Recipe]:
        """The recipe of each arm that has a run."""
        links = {name: self.path / "arms" / sweep / name for name in arms}
        return {
            name: _stored_recipe(link)
            for name, link in links.items()
            if any(link.glob(f"seed-*/{DESCRIPTION}"))
        }

    def homes(self, sweep: str, arms: Mapping[str, Recipe]) -> dict[str, Path]:
        """The folder of each arm's runs. Arms with equal settings get the same one.

        Once an arm has a run, its name stands for those settings, and others are refused.
        """
        links, homes = self.path / "arms" / sweep, {}
        with self._locked():
            for name, stored in self.begun(sweep, arms).items():
                if changes := changed_settings(stored, _canonical(arms[name])):
                    raise InputError(
                        f"the arm {quote(name)} was trained with other settings: {'; '.join(changes[:6])}. "
                        f"Undo that, choose a new --out, or remove the link {links / name}, "
                        "which deletes no run"
                    )
                homes[name] = self.path / "runs" / (links / name).resolve().name
            known = {}
            for file in sorted(self.path.glob(f"runs/*/{_SETTINGS}")):
                with contextlib.suppress(InputError):  # what cannot be read cannot be shared
                    known[_stored_recipe(file.parent)] = file.parent
            links.mkdir(parents=True, exist_ok=True)
            for name in [name for name in arms if name not in homes]:
                recipe = _canonical(arms[name])
                if recipe not in known:
                    known[recipe] = self.path / "runs" / digest(to_plain(recipe))[:10]
                    write_record(known[recipe] / _SETTINGS, {"recipe": to_plain(recipe)})
                homes[name] = known[recipe]
                (links / name).unlink(missing_ok=True)
                (links / name).symlink_to(Path("../../runs", homes[name].name))
        for name, home in homes.items():
            if not home.is_dir():
                raise InputError(f"{links / name}: it must link into runs/; copy a sweep with its links kept")
        return {name: homes[name] for name in arms}

    def save_table(self, sweep: str, annotations: str, markdown: str) -> None:
        """Replaces this table in results.md, and keeps those of other sweeps and annotations."""
        with self._locked():
            files.write_text(self.path / "tables" / sweep / f"{annotations}.md", [markdown])
            tables = map(files.read_text, sorted(self.path.glob("tables/*/*.md")))
            files.write_text(self.results, ["\n---\n\n".join(tables)])
        _logger.info("The tables are in %s", self.results)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with files.file_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.path / ".lock"):
                yield


def write_record(path: Path, entry: Record) -> None:
    files.write_text(path, [json.dumps({VERSION_KEY: VERSION, **entry}, allow_nan=False), "\n"])


def read_record(path: Path, parse: Callable[[Record], T]) -> T:
    with files.reading(path) as content:
        files.check_version(entry := files.json_record(content), VERSION_KEY, VERSION)
        return parse(entry)


def _canonical(recipe: Recipe) -> Recipe:
    """The same for every seed, and however the data's folder is spelled."""
    values: dict[str, Any] = to_plain(recipe) | {"seed": 0}
    if root := values.get("data", {}).get("root"):
        values["data"]["root"] = str(storage.absolute(Path(root)))
    return from_plain(values)


def _stored_recipe(home: Path) -> Recipe:
    return read_record(home / _SETTINGS, lambda entry: from_stored(required(entry, "recipe", fields.record)))
