"""A partial evaluation: the predictions so far, a line for each video, so that a rerun skips them.

If a server lost some replies about a video, its line holds the other replies instead.
"""

import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from tcjax.data.annotations import Query
from tcjax.errors import InputError
from tcjax.evaluation.formats import con
from tcjax.evaluation.prediction import Prediction
from tcjax.io import fields, files
from tcjax.io.digests import digest
from tcjax.io.fields import Record, at, required
from tcjax.io.storage import is_remote
from tcjax.models.outside.served import Replies
from tcjax.runtime import cache_folder

VERSION_KEY, VERSION = "tcjax_partial", 1

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Journal:
    """`identity` names all that the predictions depend on; a file made under another is refused.

    That holds for other `code` too, unless `may_mix`.
    """

    path: Path
    identity: Record
    code: str
    may_mix: bool = False
    replies: Replies = dataclasses.field(default_factory=dict)

    def start(self) -> dict[str, Sequence[Prediction]]:
        """Begins the file; or returns the videos that it holds whole, and reads the others' `replies`."""
        if not self.path.exists():
            files.write_text(
                self.path, files.json_lines([{VERSION_KEY: VERSION, **self.identity, "code": self.code}])
            )
            return {}
        content = files.read_text(self.path)
        whole = content[: content.rfind("\n") + 1]  # a line without its end was being written
        try:
            done = self._parse(whole)
        except InputError as error:
            raise InputError(f"{self.path}: {error}; delete the file to start afresh") from None
        if whole != content:
            files.write_text(self.path, [whole])
        _logger.info("Resuming from %s, which holds %d videos.", self.path, len(done))
        return done

    def add(self, entry: Record) -> None:
        with files.file_errors(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")

    def _parse(self, content: str) -> dict[str, Sequence[Prediction]]:
        lines = files.json_values(content)
        header = fields.record(next(lines, (1, {}))[1])
        files.check_version(header, VERSION_KEY, VERSION)
        if changed := [name for name, value in self.identity.items() if header.get(name) != value]:
            raise InputError(f"cannot resume, because the {' and the '.join(changed)} changed")
        if header.get("code") != self.code and not self.may_mix:
            raise InputError(
                "cannot resume, because the model's code or tcjax's changed; if their answers did not, "
                "go on with --resume-anyway"
            )
        done: dict[str, Sequence[Prediction]] = {}
        for line, value in lines:
            with at(f"line {line}"):
                if "replies" in (entry := fields.record(value)):
                    own = required(entry, "replies", fields.record)
                    texts = {key: required(own, key, fields.text) for key in own}
                    self.replies[required(entry, "video", fields.text)] = texts
                else:
                    done |= from_entry(entry)
        return done


def to_entry(queries: Sequence[Query], predictions: Sequence[Prediction]) -> Record:
    """One video's predictions in the types of JSON."""
    records = [con.write(*pair, None, {}) for pair in zip(queries, predictions, strict=True)]
    return {"video": queries[0].video, "predictions": records}


def from_entry(entry: Record) -> dict[str, Sequence[Prediction]]:
    predictions = fields.list_of(lambda value: con.read_prediction(fields.record(value)))
    return {required(entry, "video", fields.text): required(entry, "predictions", predictions)}


def partial_file(output: Path | None, *identity: object) -> Path:
    """Where work on `output` gathers: beside it or, if it is remote or there is none, in the cache."""
    if output is None or is_remote(output):  # an object cannot be appended to
        output = cache_folder() / "evaluations" / digest(str(output or identity))
    return output.with_name(f"{output.name}.partial")


def package_digest() -> str:
    """Of this package's source, any part of which may decide an answer."""
    return digest([file.read_text("utf-8") for file in sorted(Path(__file__).parents[1].rglob("*.py"))])
