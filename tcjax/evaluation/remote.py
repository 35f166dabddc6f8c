"""Models that live elsewhere: questions go out as JSON Lines, and answers come back by id."""

import contextlib
import hashlib
import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path

from tcjax.errors import InputError
from tcjax.io import fields, files, storage
from tcjax.io.fields import Record, at, quote, required
from tcjax.media.shifted_video import write_shifted
from tcjax.timeline import Grounding, Question, Verdict, Video
from tcjax.timeline.answers import grounding_from_text, verdict_from_text
from tcjax.timeline.prompts import Prompts

VERSION_KEY, VERSION = "tcjax_questions", 1
_QUESTION_KEYS = {VERSION_KEY, "id", "video", "duration", "swap", "expects", "prompt"}
_PARTS = {"path", "sentence", "span", "negated", "question", "first", "second", "relation"}
_DEFAULT = Prompts()

_logger = logging.getLogger(__name__)


class RemoteModel:
    """Answers from files, and notes in `unanswered` each question that they do not cover.

    A question's id is a digest of all that the model is shown, so the rounds need no shared state, and an
    answer can never be taken for the answer to another question. H-Verify's default wordings count as one.
    """

    reads_swap = True

    def __init__(self, paths: Sequence[Path], prompts: Prompts | None = None) -> None:
        self.prompts = prompts or Prompts()
        self.unanswered: dict[str, Record] = {}
        self.paths = paths
        self._videos: dict[str, Video] = {}
        self._answers: dict[str, str] = {}
        self._used: set[str] = set()
        for path in paths:
            self._read(path)

    def ground(self, video: Video, sentences: Sequence[str]) -> list[Grounding]:
        answers = (
            self._answer(video, "span", self.prompts.to_ground(sentence).text, {"sentence": sentence})
            for sentence in sentences
        )
        return [Grounding([]) if answer is None else grounding_from_text(answer) for answer in answers]

    def verify(self, video: Video, questions: Sequence[Question]) -> list[Verdict]:
        answers = (self._verdict(video, question) for question in questions)
        return [Verdict(None) if answer is None else verdict_from_text(answer) for answer in answers]

    def check_answers_were_used(self) -> None:
        """Call it after the evaluation: answers that no question asked for point to a mix-up."""
        if unused := [name for name in self._answers if name not in self._used]:
            message = (
                f"{', '.join(map(str, self.paths))}: {len(unused):,} answers fit no question, such as "
                f"{quote(unused[0])}; give every round, and the export's "
                "annotations, --seed, --order and --prompts"
            )
            if not self._used:
                raise InputError(message)
            _logger.warning("%s", message)

    def export(self, path: Path, videos: Path | None = None) -> None:
        """Writes the unanswered questions. With a folder for shifted `videos`, each has its file's `path`."""
        for name, video in self._videos.items() if videos else ():
            shown = write_shifted(video, videos) if videos and video.swap else video.path
            self.unanswered[name]["path"] = str(shown)
        files.write_text(path, files.json_lines(self.unanswered.values()))

    def _verdict(self, video: Video, question: Question) -> str | None:
        prompt = self.prompts.to_verify(question).text
        known_as = question.text if prompt == _DEFAULT.to_verify(question).text else prompt
        return self._answer(video, "yes/no", prompt, vars(question), known_as)

    def _answer(
        self, video: Video, expects: str, prompt: str, parts: Record, known_as: str = ""
    ) -> str | None:
        shown = json.dumps([video.id, video.swap, known_as or prompt])
        name = "q" + hashlib.sha256(shown.encode()).hexdigest()[:20]
        if name in self._answers:
            self._used.add(name)
            return self._answers[name]
        self._videos[name] = video
        self.unanswered[name] = {
            VERSION_KEY: VERSION,
            "id": name,
            "video": video.id,
            "duration": None if math.isnan(video.duration) else video.duration,
            "swap": video.swap,
            "expects": expects,
            "prompt": prompt,
            "sentence": None,
            "span": None,
            **parts,
        }
        return None

    def _read(self, path: Path) -> None:
        with files.reading(path) as content:
            for place, value in files.json_records(content):
                with at(place):
                    entry = fields.record(value)
                    if VERSION_KEY in entry:
                        files.check_version(entry, VERSION_KEY, VERSION)
                    name = required(entry, "id", fields.words)
                    answer = required(
                        entry, "answer", lambda given: "" if given is None else fields.text(given)
                    )
                    if self._answers.setdefault(name, answer) != answer:
                        raise InputError(f"question {quote(name)} already has a different answer")


def check_holds_no_answers(path: Path) -> None:
    """Refuses to export onto anything but an earlier export that nobody has added to."""
    if not (storage.located(path).is_file() and (content := storage.located(path).read_bytes().strip())):
        return
    with contextlib.suppress(InputError):
        entries = [fields.record(value) for _, value in files.json_values(files.decoded(content, path))]
        if all(entry.keys() - _PARTS == _QUESTION_KEYS for entry in entries):
            return
    raise InputError(f"{path}: it holds more than questions, such as their answers; export to a new file")
