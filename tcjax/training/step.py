"""The training state, and the one jitted step that advances it on all devices."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Float, Int, PyTree, UInt32

from tcjax.errors import InputError
from tcjax.models.compiling import jit_model, split_by_example
from tcjax.settings import check_range
from tcjax.training.sharding import Layout, MeshConfig

Variables = dict[str, Any]
Metrics = dict[str, Float[Array, ""]]
Loss = Callable[[Variables, Any, Array], tuple[Float[Array, ""], Metrics]]

_ADAM_B2 = 0.99  # a horizon of 100 steps; optax's 0.999 would be as long as a default run


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The optimiser and the loop."""

    steps: int = 1000
    batch_size: int = 8
    """Examples in a step, over all devices."""
    accumulate: int = 1
    """A step works through its batch in this many parts, to save memory."""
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
    """Steps between lines of the log."""
    checkpoint_every: int = 200
    """Steps between checkpoints."""
    validate_every: int = 200
    """Steps between validations, each of which may replace the best weights."""

    def __post_init__(self) -> None:
        check_range(self, "steps", "batch_size", "accumulate", low=1)
        check_range(self, "log_every", "checkpoint_every", "validate_every", low=1)
        check_range(self, "weight_decay")
        check_range(self, "learning_rate", "clip_norm", low=1e-12)
        check_range(self, "warmup", "averaging", high=1)


@struct.dataclass
class TrainState:
    """`variables["params"]` is what trains; the other collections stay as they are."""

    step: Int[Array, ""]
    seed: UInt32[Array, ""]
    variables: Variables
    average: PyTree
    optimiser: optax.OptState

    @property
    def averaged(self) -> Variables:
        return {**self.variables, "params": self.average}


def checked_layout(config: TrainConfig, mesh: MeshConfig, devices: Sequence[Any] | None = None) -> Layout:
    """The layout of this mesh, once it is known that every device gets the same number of examples."""
    layout = Layout(mesh, devices)
    if config.batch_size % ((count := layout.mesh.size) * config.accumulate):
        parts = f" × {config.accumulate} (train.accumulate)" if config.accumulate > 1 else ""
        raise InputError(
            f"train.batch_size is {config.batch_size}, not a multiple of the {count} devices{parts}"
        )
    return layout


class Stepper:
    """The loss is written for the whole batch and the compiler divides it, so no mesh changes the result."""

    def __init__(
        self,
        loss: Loss,
        config: TrainConfig,
        mesh: MeshConfig | None = None,
        devices: Sequence[Any] | None = None,
    ) -> None:
        self.layout = checked_layout(config, mesh or MeshConfig(), devices)
        self._loss, self._config = loss, config

        warmup = min(round(config.warmup * config.steps), config.steps - 1)
        peak = config.learning_rate
        self._schedule = optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, config.steps)
        self._optimiser = optax.chain(
            optax.clip_by_global_norm(config.clip_norm),
            optax.adamw(self._schedule, b2=_ADAM_B2, weight_decay=config.weight_decay, mask=_matrices),
        )
        jit: Any = jax.jit if devices else jit_model  # whose options are for this machine
        self.step = jit(self._step, donate_argnums=0)

    def start(self, variables: Variables, seed: int = 0) -> TrainState:
        """The state before the first step, on the mesh."""
        return jax.jit(self.create)(self.layout.place(variables), np.uint32(seed))

    def trace(self, variables: Variables, batch: PyTree, frozen: Variables) -> jax.stages.Traced:
        """The step on the mesh, from arrays or from their shapes alone."""

        def placed(leaf: Any, sharding: jax.sharding.Sharding) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

        state, batch, frozen = jax.eval_shape(
            lambda v, *rest: (self.create(v, jnp.uint32(0)), *rest), variables, batch, frozen
        )
        state, frozen = jax.tree.map(placed, (state, frozen), self.layout.shardings((state, frozen)))
        return self.step.trace(
            state, jax.tree.map(lambda x: placed(x, self.layout.by_example), batch), frozen
        )

    def create(self, variables: Variables, seed: UInt32[Array, ""]) -> TrainState:
        params = variables["params"]
        return self._placed(TrainState(jnp.int32(0), seed, variables, params, self._optimiser.init(params)))

    def _step(
        self, state: TrainState, batch: PyTree, frozen: Variables | None = None
    ) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(jax.random.key(state.seed), state.step)
        params = state.variables["params"]
        with jax.sharding.use_abstract_mesh(self.layout.mesh.abstract_mesh):
            gradient, metrics = self._gradient({**(frozen or {}), **state.variables}, batch, key)
        updates, optimiser = self._optimiser.update(gradient, state.optimiser, params)
        params = optax.apply_updates(params, updates)

        # The horizon grows with the run, so the average never remembers the initial weights.
        step = state.step + 1
        horizon = jnp.maximum(self._config.averaging * step.astype(jnp.float32), 1)
        average = optax.incremental_update(params, state.average, 1 / horizon)
        metrics |= {
            "gradient_norm": optax.tree.norm(gradient),
            "learning_rate": jnp.asarray(self._schedule(state.step)),
        }
        state = TrainState(step, state.seed, {**state.variables, "params": params}, average, optimiser)
        return self._placed(state), jax.lax.with_sharding_constraint(metrics, self.layout.replicated)

    def _gradient(self, variables: Variables, batch: PyTree, key: Array) -> tuple[PyTree, Metrics]:
        @functools.partial(jax.grad, has_aux=True)
        def gradient(params: PyTree, batch: PyTree, key: Array) -> tuple[Float[Array, ""], Metrics]:
            batch = jax.tree.map(split_by_example, batch)
            loss, metrics = self._loss({**variables, "params": params}, batch, key)
            return loss, {**metrics, "loss": loss}

        params, parts = variables["params"], self._config.accumulate
        if parts == 1:
            return gradient(params, batch, key)

        def add(mean: PyTree, part: tuple[PyTree, Array]) -> tuple[PyTree, Metrics]:
            own, metrics = gradient(params, *part)
            return optax.tree.add_scale(mean, 1 / parts, own), metrics

        # A part takes every n-th example, so that each device has its share of every part.
        microbatches = jax.tree.map(
            lambda rows: rows.reshape(-1, parts, *rows.shape[1:]).swapaxes(0, 1), batch
        )
        mean, metrics = jax.lax.scan(
            add, optax.tree.zeros_like(params), (microbatches, jax.random.split(key, parts))
        )
        return mean, jax.tree.map(jnp.mean, metrics)

    def _placed(self, state: TrainState) -> TrainState:
        return jax.lax.with_sharding_constraint(state, self.layout.shardings(state))


def _matrices(params: PyTree) -> PyTree:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)
