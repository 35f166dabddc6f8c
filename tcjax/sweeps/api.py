"""A sweep in one call."""

from collections.abc import Sequence
from pathlib import Path

from tcjax.errors import InputError
from tcjax.io.fields import quote, some
from tcjax.sweeps.folder import SweepFolder
from tcjax.sweeps.plan import Sweep, read_sweep
from tcjax.sweeps.running import Arm, complete
from tcjax.sweeps.scoring import scorers
from tcjax.sweeps.summary import Summary, summarise


def run_sweep(
    sweep: Sweep | str | Path,
    out: str | Path,
    *,
    annotations: str | Path | None = None,
    seeds: Sequence[int] | None = None,
    only: Sequence[str] | None = None,
    train: bool = True,
    score: bool = True,
) -> Summary:
    """Trains and scores what the folder `out` still lacks, and summarises every run that is finished.

    Args:
        sweep: A TOML file, a shipped sweep's name, or what `read_sweep` gives.
        annotations: To score on. By default, the recipe's validation file.
        seeds: In place of the sweep's own.
        only: The arms to work on. By default, all.
        train: Off, only the runs that are already trained are scored.
        score: Off, no work is done at all.
    """
    sweep = sweep if isinstance(sweep, Sweep) else read_sweep(Path(sweep))
    folder = SweepFolder(Path(out))
    sweep = sweep.continuing(list(folder.begun(sweep.name, sweep.changes).values()))
    recipes = sweep.arms()
    if unknown := [name for name in only or () if name not in recipes]:
        raise InputError(f"{sweep.path}: there is no arm {quote(unknown[0])}; it has {some([*recipes], 50)}")
    if not (train and score) and not folder.path.is_dir():
        raise InputError(f"{folder.path}: no such folder, so nothing is trained yet")
    scoring = scorers(recipes, sweep.tasks, Path(annotations) if annotations else None)
    homes = folder.homes(sweep.name, recipes)
    arms = [Arm(name, recipe, homes[name], scoring[name]) for name, recipe in recipes.items()]
    if score:
        summarise(sweep.name, arms, sweep.reference_arm())  # which refuses stale results before the work
        complete([arm for arm in arms if arm.name in (only or recipes)], seeds or sweep.seeds, training=train)
    return summarise(sweep.name, arms, sweep.reference_arm())
