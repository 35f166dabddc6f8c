"""CON probes that a language model writes from the sentences alone. They are model-labelled."""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tcjax.data.annotations import Annotations, Probes
from tcjax.data.annotations.benchmarks import probe_record, probe_texts
from tcjax.data.events import sentence_key
from tcjax.errors import InputError
from tcjax.io import fields, files
from tcjax.io.fields import quote, required
from tcjax.io.threads import in_threads
from tcjax.timeline.replies import CUT_OFF, NoReply, without_reasoning

LanguageModel = Callable[[str], str]
"""From a prompt to the reply."""

VERSION_KEY, VERSION = "tcjax_written_probes", 1
_ATTEMPTS = 3
_GIVE_UP_AFTER = 5  # sentences in a row without a usable reply, and none with one
_KEYS = ("rephrasings", "false_sentences", "yes_questions", "no_questions")

_PROMPT = """You write test items for a model that watches videos. This sentence describes a moment of one:

{sentence}

Reply with one JSON object and nothing else. It has these four lists of strings:
"rephrasings": 3 sentences that mean exactly the same: one with other words, one in the other voice, one in \
another order.
"false_sentences": 3 sentences that cannot describe that moment. Change one thing in each: the actor, the \
action or the object. Keep them as plausible and as long as the true ones, in their style, without negation.
"yes_questions": 2 yes/no questions, each about one part of the sentence, whose answer is yes.
"no_questions": 2 questions of the same form whose answer is no."""

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Writer:
    """Asks once for each distinct sentence.

    Attributes:
        name: The model's, which marks the probes.
        workers: How many prompts are out at once.
    """

    model: LanguageModel
    name: str
    workers: int = 1

    def with_probes(
        self, annotations: Annotations, journal: Path, track: Callable[[Sequence[str]], Iterable[str]] = iter
    ) -> Annotations:
        """A sentence for which the model gives nothing usable has no probes, with a warning.

        `journal` keeps each usable reply as it comes, so that the same call resumes.
        """
        written, faults = self._resume(journal), list[str]()
        left = list(dict.fromkeys(q.sentence for q in annotations.queries if q.sentence not in written))
        with contextlib.closing(in_threads(self._ask, left, self.workers)) as replies:
            for _, (sentence, found) in zip(track(left), replies, strict=True):
                if isinstance(found, Probes):
                    written[sentence] = found
                    with files.file_errors(journal), journal.open("a", encoding="utf-8") as file:
                        file.writelines(files.json_lines([{"sentence": sentence, **probe_record(found)}]))
                else:
                    faults.append(f"for {quote(sentence)}: {found}")
                if not written and len(faults) == min(_GIVE_UP_AFTER, len(left)):
                    raise InputError(f"{self.name} gives no usable probes, as {faults[0]}")
        if faults:
            _logger.warning("%d sentences got no usable probes and have none, as %s", len(faults), faults[0])
        queries = [dataclasses.replace(q, probes=written.get(q.sentence)) for q in annotations.queries]
        return dataclasses.replace(annotations, queries=queries, probe_writer=self.name)

    def _ask(self, sentence: str) -> Probes | InputError:
        prompt = first = _PROMPT.format(sentence=sentence)
        for _ in range(_ATTEMPTS):
            try:
                reply = self.model(prompt)
            except NoReply as failure:
                return failure
            if str(reply).startswith(CUT_OFF):
                return InputError("the reply was cut off at the server's token limit")
            try:
                return read_reply(fields.text(reply), sentence)
            except InputError as error:
                fault, prompt = error, f"{first}\n\nYour last reply could not be used: {error}"
        return fault

    def _resume(self, journal: Path) -> dict[str, Probes]:
        header, written = {VERSION_KEY: VERSION, "model": self.name}, {}
        if journal.exists():
            content = files.read_text(journal)
            with fields.at(journal):
                whole_lines = content[: content.rfind("\n") + 1]
                first, *entries = [value for _, value in files.json_values(whole_lines)] or [{}]
                files.check_version(fields.record(first), VERSION_KEY, VERSION)
                if first != header and entries:
                    raise InputError(
                        f"it was begun by {quote(first.get('model'))}; delete it to start afresh"
                    )
                for entry in map(fields.record, entries):
                    written[required(entry, "sentence", fields.words)] = Probes(**probe_texts(entry))
        kept = ({"sentence": sentence, **probe_record(probes)} for sentence, probes in written.items())
        files.write_text(journal, files.json_lines([header, *kept]))
        return written


def read_reply(reply: str, sentence: str) -> Probes:
    """Leaves out what repeats the sentence, and what the reply calls both true and false."""
    if not (found := re.search(r"\{.*\}", without_reasoning(reply), re.DOTALL)):
        raise InputError(f"expected a JSON object, found {quote(reply)}")
    entry = fields.record(next(files.json_values(found[0]))[1])
    if "A" in entry:  # CON's own names
        lists = list(probe_texts(entry).values())
    else:
        lists = [required(entry, key, fields.list_of(fields.words)) for key in _KEYS]
    keyed = [{sentence_key(text): text for text in texts} for texts in lists]
    kept = []
    for name, own in zip(_KEYS, keyed, strict=True):
        taken = {sentence_key(sentence)}.union(*(other for other in keyed if other is not own))
        kept.append(tuple(text for key, text in own.items() if key not in taken))
        if not kept[-1]:
            raise InputError(f"{name!r} holds nothing new")
    return Probes(kept[0], kept[1], kept[2], kept[3])
