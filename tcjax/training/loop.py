"""The one training loop. It knows no model and no data set, only a `Task`."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np

from tcjax.errors import InputError
from tcjax.io.read_ahead import ReadAhead
from tcjax.io.storage import located
from tcjax.training.checkpoints import Checkpoints
from tcjax.training.logs import open_log
from tcjax.training.sharding import MeshConfig
from tcjax.training.step import Loss, Metrics, Stepper, TrainConfig, TrainState, Variables
from tcjax.training.stopping import StopRequests
from tcjax.training.tasks import Task

_logger = logging.getLogger(__name__)

_PREFETCH = 2  # batches that wait on the devices


def train(
    task: Task,
    config: TrainConfig,
    run: Path,
    *,
    seed: int = 0,
    mesh: MeshConfig | None = None,
    make_stepper: Callable[[Loss, TrainConfig, MeshConfig | None], Stepper] = Stepper,
) -> TrainState:
    """Trains to `config.steps`, from the latest whole checkpoint in `run` if there is one.

    On SIGTERM or Ctrl-C it finishes the step, saves, and raises `SystemExit`. Runs with the same loss,
    config and mesh may get the same stepper from `make_stepper`, and so share a compiled step.
    """
    config = task.config(config)
    stepper, checkpoints = make_stepper(task.loss, config, mesh), Checkpoints(run)
    state = checkpoints.restore(stepper.start(task.variables, seed))
    frozen = stepper.layout.place(task.frozen)
    if (start := int(state.step)) >= config.steps:
        _logger.info("%s is already trained to step %d", located(run), start)
        if not checkpoints.has_best:
            with checkpoints:
                _validate(task, state, frozen, checkpoints)
        return state
    if start:
        _logger.info("Resuming from step %d", start)

    with (
        open_log(run, start=start, steps=config.steps) as log,
        StopRequests(stepper.layout) as stop,
        checkpoints,
        ReadAhead(task.batches(start), _PREFETCH, stepper.layout.assemble) as batches,
    ):
        recent, waited, since = list[Metrics](), 0.0, time.perf_counter()
        for step in range(start + 1, config.steps + 1):
            asked = time.perf_counter()
            batch = next(batches)
            waited += time.perf_counter() - asked
            state, metrics = stepper.step(state, batch, frozen)
            recent.append(metrics)
            # One step may be in flight while the next is prepared; more would only hold memory.
            jax.block_until_ready(recent[-2:-1])
            log.advance()
            checkpoints.check()

            stops = stop.due() and step < config.steps
            logs, validates, saves = (
                step % every == 0 or step == config.steps
                for every in (config.log_every, config.validate_every, config.checkpoint_every)
            )
            if not (logs or validates or saves or stops):
                continue
            values = _finite_means(recent, step)
            elapsed = time.perf_counter() - since
            values |= {"time/step": elapsed / len(recent), "time/data_share": waited / elapsed}
            if validates:
                values |= _validate(task, state, frozen, checkpoints)
            log.write(step, values)
            if saves or stops:
                log.sync()  # first, so that the log reaches at least as far as any checkpoint
                checkpoints.save(state)
            if stops:
                checkpoints.wait()
                _logger.info("Stopped and saved at step %d; the same command resumes", step)
                stop.leave()
            recent, waited, since = [], 0.0, time.perf_counter()
    return state


def _finite_means(recent: Sequence[Metrics], last_step: int) -> dict[str, float]:
    """Every step passes through here before a checkpoint is written, so none ever holds a NaN."""
    steps = jax.device_get(recent)
    for step, metrics in enumerate(steps, start=last_step - len(steps) + 1):
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise InputError(
                f"step {step}: {', '.join(broken)} became NaN or infinite. The last checkpoint is whole; "
                "a lower train.learning_rate, with a new --out, may help"
            )
    return {name: float(np.mean([metrics[name] for metrics in steps])) for name in steps[0]}


def _validate(task: Task, state: TrainState, frozen: Variables, checkpoints: Checkpoints) -> dict[str, float]:
    step = int(state.step)
    scores = task.validate({**frozen, **state.averaged}) if task.validate else {}
    best = checkpoints.offer(step, state.averaged, scores[task.goal] if scores else None)
    if scores:
        summary = ", ".join(f"{name} {value:.3g}" for name, value in scores.items())
        _logger.info("Step %d, validation: %s%s", step, summary, " (best so far)" if best else "")
    return {f"validation/{name}": value for name, value in scores.items()}
