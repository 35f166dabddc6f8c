"""Makes probes from ordinary annotations.

kinds:
  con     a full CON file: shifts, with rephrasings, false sentences and sub-questions by a language model
  order   event-order (EOJ) questions with their answers, as JSON Lines
  shifts  a CON file whose shifted spans never overlap the original, for `tcjax eval`
  rivals  the same, with false sentences that are true elsewhere in their video
  vtune   grounding and verification training pairs, in VTune's form

examples:
  tcjax probes shifts test.txt --features clip/ --clip-seconds 1 --out con_test.json
  tcjax probes con test.json --llm http://localhost:8000/v1 --llm-model Qwen/Qwen3-8B --out con_test.json
  tcjax probes con test.json --llm my_model.py:reply --out con_test.json
"""

import functools
from collections.abc import Sequence
from pathlib import Path

from tcjax.cli import arguments
from tcjax.cli.outputs import check_outputs
from tcjax.data.annotations.queries import TEST, TRAIN, VALIDATION
from tcjax.errors import printable
from tcjax.evaluation.probe_files import KINDS, write_probes
from tcjax.io import progress
from tcjax.loading.benchmark import Benchmark
from tcjax.loading.imported import language_model


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments.Parser("probes", __doc__)
    parser.add_argument("kind", choices=list(KINDS))
    parser.add_argument("annotations", type=Path, help="in any supported format")
    parser.add_argument("--out", **arguments.FILE, required=True, help="the file to write")
    arguments.add_reading_options(parser, split="test, and train for vtune")
    parser.add_argument("--seed", type=arguments.seed, default=0, metavar="N", help="(default 0)")
    arguments.add_feature_options(
        group := parser.add_argument_group("for durations that the annotations lack")
    )
    group.add_argument("--videos", **arguments.FOLDER, help="a folder of video files")
    add = parser.add_argument_group("the language model, for con").add_argument
    add("--llm", metavar="WHERE", help="an OpenAI-compatible address, or FILE.py:NAME of a function to text")
    add("--llm-model", metavar="NAME", help="the model at that address; a key is read from OPENAI_API_KEY")
    add("--workers", type=arguments.count, metavar="N", help="at once (4 to an address, 1 to a function)")
    options = parser.parse_args(argv)
    if options.kind != "con" and (options.llm or options.llm_model or options.workers):
        parser.error("only con asks a language model")
    check_outputs([options.out], [options.annotations, *options.durations])

    benchmark = arguments.filled(Benchmark, options)
    labels = benchmark.labels(splits=(TRAIN,) if options.kind == "vtune" else (TEST, VALIDATION))
    llm = options.llm and language_model(options.llm, options.llm_model, options.workers)
    track = functools.partial(progress.track, description="Writing", unit="sentences")
    summary = write_probes(options.kind, labels, options.out, options.seed, benchmark.source(), llm, track)
    print(*map(printable, summary), sep="\n")
