"""The one training loop. It knows no model and no data set, only a `Task`."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tcjax.errors import InputError
from tcjax.training.checkpoints import Checkpoints
from tcjax.training.logs import Log
from tcjax.training.step import Loss, Metrics, Stepper, TrainConfig, TrainState, Variables

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Task:
    """What to train.

    Attributes:
        variables: The initial collections, with "params" among them.
        loss: From variables, a batch and a key to the loss and the values to log.
        batches: From a step to the batches of that step and the following ones.
        validate: From variables to named scores.
        goal: The score that the best checkpoint maximises.
    """

    variables: Variables
    loss: Loss
    batches: Callable[[int], Iterator[Any]]
    validate: Callable[[Variables], Mapping[str, float]] | None = None
    goal: str = "miou"


def train(task: Task, config: TrainConfig, run: Path, *, seed: int = 0) -> TrainState:
    """Trains to `config.steps`, from the latest checkpoint in `run` if there is one."""
    stepper = Stepper(task.loss, config)
    with Checkpoints(run) as checkpoints:
        state = checkpoints.restore(stepper.start(task.variables, seed))
        if (start := int(state.step)) >= config.steps:
            _logger.info("%s is already trained to step %d", run, start)
            return state
        if start:
            _logger.info("Resuming from step %d", start)

        with Log(run, start=start, steps=config.steps) as log:
            batches, recent, waited, since = task.batches(start), list[Metrics](), 0.0, time.perf_counter()
            for step in range(start + 1, config.steps + 1):
                asked = time.perf_counter()
                batch = next(batches)
                waited += time.perf_counter() - asked
                state, metrics = stepper.step(state, batch)
                recent.append(metrics)
                # One step may be in flight while the next is prepared; more would only hold memory.
                jax.block_until_ready(recent[-2:-1])
                log.advance()

                logs, validates, saves = (
                    step % every == 0 or step == config.steps
                    for every in (config.log_every, config.validate_every, config.checkpoint_every)
                )
                if not (logs or validates or saves):
                    continue
                values = _finite_means(recent, step)
                elapsed = time.perf_counter() - since
                values |= {"time/step": elapsed / len(recent), "time/data_share": waited / elapsed}
                if validates:
                    values |= _validate(task, state, step, checkpoints)
                log.write(step, values)
                if saves:
                    checkpoints.save(step, state)
                recent, waited, since = [], 0.0, time.perf_counter()
    return state


def _finite_means(recent: Sequence[Metrics], last_step: int) -> dict[str, float]:
    """Every step passes through here before a checkpoint is written, so none ever holds a NaN."""
    steps = jax.device_get(recent)
    for step, metrics in enumerate(steps, start=last_step - len(steps) + 1):
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise InputError(
                f"step {step}: {', '.join(broken)} became NaN or infinite. The last checkpoint is whole; "
                "a lower train.learning_rate may help"
            )
    return {name: float(np.mean([metrics[name] for metrics in steps])) for name in steps[0]}


def _validate(task: Task, state: TrainState, step: int, checkpoints: Checkpoints) -> dict[str, float]:
    scores = task.validate(state.averaged) if task.validate else {}
    best = checkpoints.offer(step, state.averaged, scores[task.goal] if scores else None)
    if scores:
        summary = ", ".join(f"{name} {value:.1f}" for name, value in scores.items())
        _logger.info("Step %d, validation: %s%s", step, summary, " (best so far)" if best else "")
    return {f"validation/{name}": value for name, value in scores.items()}
