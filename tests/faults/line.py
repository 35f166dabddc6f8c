"""The `tcjax` command with one more task, which fits a line and so starts far sooner than a grounder."""

import dataclasses
import itertools
import os
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

from tcjax.cli import main
from tcjax.training import hosts, recipe, tasks
from tcjax.training.run import Run
from tcjax.training.sharding import on_this_host

WIDTH = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class LineRecipe(tasks.Recipe):
    task = "line"
    movable = frozenset({"pause", "nan_at"})

    pause: float = 0.0
    nan_at: int = 0

    def prepare(self, out):
        Run(out, self, {}).begin()
        variables = {"params": {"kernel": np.zeros((WIDTH, WIDTH), np.float32)}}
        truth = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32)
        return tasks.Task(variables, loss, self.batches, validate, "fit", frozen={"truth": truth})

    def batches(self, start):
        for step in itertools.count(start + 1):
            time.sleep(self.pause)
            rngs = [
                np.random.default_rng([step, row]) for row in hosts.my_rows(self.train.batch_size, self.mesh)
            ]
            rows = np.stack([rng.standard_normal(WIDTH, np.float32) for rng in rngs])
            yield rows * np.float32(np.nan if step == self.nan_at else 1)

    def load(self, run):
        return run.variables


def loss(variables, batch, key):
    noisy = batch + 0.1 * jax.random.normal(key, batch.shape)
    error = jnp.mean((noisy @ variables["params"]["kernel"] - batch @ variables["truth"]) ** 2)
    return error, {"loss/squares": error}


def validate(variables):
    local = jax.device_get(on_this_host(variables))
    errors = np.abs(local["params"]["kernel"] - local["truth"]).sum(1).tolist()
    return {"fit": -sum(hosts.gather(sum(hosts.my_share(errors))))}


if __name__ == "__main__":
    if os.environ.get("TWISTED_MESH"):  # as a TPU's links may order it
        jax.make_mesh = lambda shape, names, types, devices: jax.sharding.Mesh(
            np.reshape(np.roll(devices, 1), shape), names, axis_types=types
        )
    recipe.recipe_type = {"line": LineRecipe}.get
    sys.exit(main())
