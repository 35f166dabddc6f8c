"""Puts questions about a video to a Video-LLM, and prints the answers.

The video is read once for all the questions, and its frames' tokens are cached for the next command.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from tcjax.cli import arguments, model_options
from tcjax.errors import InputError, printable
from tcjax.io import fields
from tcjax.media.video_files import probe

_DEFAULT = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments.Parser("ask", __doc__)
    add = parser.add_argument
    add("video", type=Path, metavar="VIDEO", help="a video file")
    add("questions", nargs="+", metavar="QUESTION", help="each is answered on its own")
    add("--run", help=f"a tuned run, or a Video-LLM's name or folder (default {_DEFAULT})")
    arguments.add_max_frames_option(parser)
    model_options.add_options(parser, prompts=False, routes=False)
    add("--json", action="store_true", help="print a list with each question and its answer")
    options = parser.parse_args(argv)

    with fields.at("QUESTION"):
        questions = [fields.words(question) for question in options.questions]
    probe(options.video)  # before a model is downloaded for it
    options.run = options.run or (None if options.llm else _DEFAULT)
    if not hasattr(model := model_options.load_model(options), "ask"):
        raise InputError(
            f"{options.run} is not a Video-LLM, so it cannot answer in words; try `tcjax ground`"
        )
    answers = model.ask(options.video, questions)

    entries = [{"question": q, "answer": a} for q, a in zip(questions, answers, strict=True)]
    if options.json:
        print(json.dumps(entries, indent=1))
    else:
        shown = answers if len(answers) == 1 else ["> {question}\n{answer}".format_map(e) for e in entries]
        print("\n".join(map(printable, "\n\n".join(shown).splitlines())))
