"""The training state, and the one jitted step that advances it on all devices."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, PyTree, UInt32

from tcjax.errors import InputError
from tcjax.models.compiling import jit_model
from tcjax.settings import check_range

Variables = dict[str, Any]
Metrics = dict[str, Float[Array, ""]]
Loss = Callable[[Variables, Any, Array], tuple[Float[Array, ""], Metrics]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The optimiser and the loop."""

    steps: int = 1000
    batch_size: int = 8
    """Videos in a step, over all devices."""
    learning_rate: float = 2e-3
    """The peak of a linear warm-up and a cosine decay."""
    warmup: float = 0.05
    """The share of the steps spent warming up."""
    weight_decay: float = 0.5
    """AdamW's decay, on matrices only."""
    clip_norm: float = 1.0
    """The largest global norm of a gradient."""
    averaging: float = 0.1
    """The weights that are validated and kept are a moving average over about this share of the steps."""
    log_every: int = 10
    checkpoint_every: int = 200
    validate_every: int = 200

    def __post_init__(self) -> None:
        check_range(self, "steps", "batch_size", "log_every", "checkpoint_every", "validate_every", low=1)
        check_range(self, "weight_decay")
        check_range(self, "learning_rate", "clip_norm", low=1e-12)
        check_range(self, "warmup", "averaging", high=1)


@struct.dataclass
class TrainState:
    """`variables["params"]` is what trains; the other collections ride along."""

    step: Int[Array, ""]
    seed: UInt32[Array, ""]
    variables: Variables
    average: PyTree
    optimiser: optax.OptState

    @property
    def averaged(self) -> Variables:
        return {**self.variables, "params": self.average}


class Stepper:
    """Data parallelism: the state is replicated, and the batch is split along its first axis."""

    def __init__(self, loss: Loss, config: TrainConfig) -> None:
        if config.batch_size % (devices := jax.device_count()):
            raise InputError(
                f"train.batch_size is {config.batch_size}, not a multiple of the {devices} devices"
            )
        mesh = jax.make_mesh((devices,), ("data",), axis_types=(AxisType.Auto,))
        self._replicated = NamedSharding(mesh, PartitionSpec())
        self._split = NamedSharding(mesh, PartitionSpec("data"))
        self._loss, self._config = loss, config

        warmup = min(round(config.warmup * config.steps), config.steps - 1)
        peak = config.learning_rate
        self._schedule = optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, config.steps)
        self._optimiser = optax.chain(
            optax.clip_by_global_norm(config.clip_norm),
            optax.adamw(self._schedule, b2=0.99, weight_decay=config.weight_decay, mask=_matrices),
        )
        self.step = jit_model(
            self._step,
            in_shardings=(self._replicated, self._split),
            out_shardings=self._replicated,
            donate_argnums=0,
        )

    def start(self, variables: Variables, seed: int = 0) -> TrainState:
        def create(variables: Variables) -> TrainState:
            params = variables["params"]
            return TrainState(jnp.int32(0), jnp.uint32(seed), variables, params, self._optimiser.init(params))

        return jax.jit(create, out_shardings=self._replicated)(variables)

    def _step(self, state: TrainState, batch: PyTree) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(jax.random.key(state.seed), state.step)

        def objective(params: PyTree) -> tuple[Float[Array, ""], Metrics]:
            return self._loss({**state.variables, "params": params}, batch, key)

        params = state.variables["params"]
        (loss, metrics), gradient = jax.value_and_grad(objective, has_aux=True)(params)
        updates, optimiser = self._optimiser.update(gradient, state.optimiser, params)
        params = optax.apply_updates(params, updates)

        # The horizon grows with the run, so the average never remembers the initial weights.
        step = state.step + 1
        horizon = jnp.maximum(self._config.averaging * step.astype(jnp.float32), 1)
        average = optax.incremental_update(params, state.average, 1 / horizon)
        metrics |= {
            "loss": loss,
            "gradient_norm": optax.tree.norm(gradient),
            "learning_rate": jnp.asarray(self._schedule(state.step)),
        }
        return TrainState(
            step, state.seed, {**state.variables, "params": params}, average, optimiser
        ), metrics


def _matrices(params: PyTree) -> PyTree:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)
