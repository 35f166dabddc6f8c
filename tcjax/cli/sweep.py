"""Trains variants of a recipe over several seeds, scores them, and prints the table with intervals.

Running the same command again resumes it. Any flag of `tcjax train` that sets the recipe, such as --data.root
or --train.steps, applies to every arm.

examples:
  tcjax sweep methods --data.root COOKING --out runs/ablations --annotations con_val.json
  tcjax sweep methods --data.root COOKING --out runs/ablations --annotations con_test.json --no-training
  tcjax sweep my_sweep.toml --out runs/mine --seeds 3 4 --only small large
"""

import argparse
import dataclasses
import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tcjax.cli import arguments
from tcjax.cli.outputs import check_outputs
from tcjax.errors import InputError
from tcjax.io import files
from tcjax.io.fields import quote, some
from tcjax.report.document import print_document, to_markdown
from tcjax.runtime import keep_freed_memory, use_compilation_cache

if TYPE_CHECKING:
    from tcjax.sweeps.plan import Sweep


def main(argv: Sequence[str]) -> None:
    options, flags = _parse(argv)
    keep_freed_memory()
    # Loaded late, so that --help answers at once.
    from tcjax.report.sweep import headed, sweep_document
    from tcjax.sweeps.api import run_sweep
    from tcjax.sweeps.folder import SweepFolder
    from tcjax.sweeps.plan import read_sweep

    use_compilation_cache()
    sweep = _with_flags(read_sweep(options.sweep, options.recipe), flags)
    folder = SweepFolder(options.out or Path("runs", sweep.name))
    check_outputs([options.json], [sweep.path, options.recipe, folder.results])
    work = {name: getattr(options, name) for name in ("annotations", "seeds", "only", "train", "score")}
    result = run_sweep(sweep, folder.path, **work)
    columns = headed(options.columns or []) or sweep.columns
    try:
        if (wide := sweep_document(result, columns, wide=True)).tables:
            folder.save_table(sweep.name, result.annotations, to_markdown(wide))
        if options.json:
            files.write_json(options.json, result.to_json())
    finally:
        print_document(sweep_document(result, columns))


def _parse(argv: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """The command's own options, and the flags that are left for the recipe."""
    parser = arguments.Parser("sweep", __doc__)
    parser.usage = "%(prog)s SWEEP [options] [recipe flags]"
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add = parser.add_argument
    add("sweep", type=Path, metavar="SWEEP", help="a TOML file, or a shipped sweep's name, such as methods")
    add("--out", type=Path, metavar="DIR", help="for runs and tables; sweeps may share it (runs/SWEEP)")
    add("--recipe", type=Path, metavar="FILE", help="a base recipe in place of the sweep's own")
    add("--annotations", type=Path, metavar="FILE", help="to score on; by default the validation file")

    group = parser.add_argument_group("which work to do (the table always shows all that is finished)")
    group.add_argument("--seeds", type=arguments.seed, **several, metavar="N", help="by default the sweep's")
    group.add_argument("--only", **several, metavar="ARM", help="these arms alone")
    add = group.add_mutually_exclusive_group().add_argument
    add("--no-training", dest="train", action="store_false", help="only score the runs that are trained")
    add("--table-only", dest="score", action="store_false", help="neither train nor score")

    add = parser.add_argument_group("output").add_argument
    add("--columns", **several, metavar="SCORE", help="the scores to show, such as r1@0.5 or con/ground")
    add("--json", type=Path, metavar="FILE", help="every score of every seed, with intervals and activity")
    if argv and argv[0].startswith("--") and "--help" not in argv:  # or a flag's value would be taken for it
        parser.error("name the sweep first")
    return parser.parse_known_args(argv)


def _with_flags(sweep: "Sweep", flags: list[str]) -> "Sweep":
    """A flag may not set what the arms set, since one of the two would be ignored."""
    if not flags:
        return sweep
    import tyro

    from tcjax.training.recipe import flattened, to_plain

    settings, stated = flattened(to_plain(sweep.base)).keys() - {"version", "task", "seed"}, sweep.stated
    for flag in [flag.partition("=")[0] for flag in flags if flag.startswith("--")]:
        name = flag[2:].replace("-", "_")
        name = name if name in settings else name.replace(".no_", ".")
        if name not in settings:
            close = difflib.get_close_matches(name, [*settings, "seeds", "annotations"], n=1)
            hint = f"did you mean --{close[0].replace('_', '-')}?" if close else "see `tcjax sweep --help`"
            raise InputError(f"there is no option {quote(flag)}; {hint}")
        if arms := [arm for arm, changes in sweep.changes.items() if name in changes]:
            raise InputError(f"{flag}: {sweep.path} sets that for {some(arms, 3)}; change it in a copy of it")
        stated |= {name}
    base = tyro.cli(type(sweep.base), prog="tcjax sweep", args=flags, default=sweep.base)
    return dataclasses.replace(sweep, base=base, stated=stated)
