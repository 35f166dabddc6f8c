"""Prompts in a file, and the prompts that training pairs were written from."""

import collections
import dataclasses
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tcjax.data.annotations import instructions
from tcjax.errors import InputError
from tcjax.io import fields, files
from tcjax.timeline.answers import parse_verdict
from tcjax.timeline.prompts import PRESETS, Prompts

_VERSION = 1
_TIME = re.compile(r"\d+(?:\.(\d+))?")
_NEGATION = re.compile(r"\b(?:not|never|absent|missing)\b|n['’]t\b", re.I)
_RARE = 0.1  # of the commonest wording's count; a rarer one is likely a sentence that was misread


def read_prompts(name: str | Path, base: Prompts) -> Prompts:
    """A preset, or TOML or JSON. A kind of question that a file leaves out is worded as in `base`."""
    if name in PRESETS:
        return PRESETS[str(name)]
    if not (path := Path(name)).suffix and not path.exists():
        raise InputError(f"{path}: no such file, nor one of the presets {', '.join(PRESETS)}")
    with files.reading(path) as content:
        entry = files.json_record(content) if files.is_json(content) else files.toml_record(content)
        files.check_version({"version": entry.pop("version", _VERSION)}, "version", _VERSION)
        if unknown := sorted(entry.keys() - vars(base).keys()):
            raise InputError(f"{fields.some(unknown)} is no kind of prompt; they are {', '.join(vars(base))}")
        parsers: dict[str, Any] = {"present": _wordings, "absent": _wordings}
        given = {kind: fields.required(entry, kind, parsers.get(kind, fields.text)) for kind in entry}
        return dataclasses.replace(base, **given)


def write_prompts(path: Path, prompts: Prompts) -> None:
    files.write_text(path, [json.dumps({"version": _VERSION, **vars(prompts)}, indent=1), "\n"])


def taught_prompts(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The fields of `Prompts` that these questions and answers show: each question less its quoted sentence.

    Grounding gets the commonest wording, so that R-Ground changes nothing but the sentence.
    """
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for question, answer in pairs:
        if not (place := instructions.quoted_place(question)):
            continue
        before, after = (
            part.replace("{", "{{").replace("}", "}}")
            for part in (question[: place[0]], question[place[1] :])
        )
        template = f"{before}{{sentence}}{after}"
        if instructions.grounded(before + after, answer):
            counts["grounding"][template] += 1
        elif parse_verdict(answer) is not None and len(times := list(_TIME.finditer(template))) == 2:
            for name, time in zip(("end", "start"), reversed(times), strict=True):
                field = f"{{{name}}}" if time[1] else f"{{{name}:.0f}}"
                template = template[: time.start()] + field + template[time.end() :]
            counts["absent" if _NEGATION.search(template) else "present"][template] += 1

    taught: dict[str, Any] = {}
    for kind, seen in counts.items():
        common = tuple(text for text, count in seen.most_common() if count >= _RARE * max(seen.values()))
        taught[kind] = common[0] if kind == "grounding" else common
    return taught


def _wordings(value: Any) -> tuple[str, ...]:
    return fields.list_of(fields.text)([value] if isinstance(value, str) else value)
