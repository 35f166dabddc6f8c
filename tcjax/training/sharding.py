"""The device mesh, and where on it weights and batches go."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from tcjax.errors import InputError
from tcjax.models.compiling import MESH_AXES
from tcjax.settings import check_range


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeshConfig:
    """How the devices of all hosts are arranged. A batch is split over both axes."""

    data: int | None = None
    """Copies of the weights. By default, as many as the devices allow."""
    fsdp: int = 1
    """The devices that share one copy of the weights and of the optimiser's state."""

    def __post_init__(self) -> None:
        check_range(self, "data", "fsdp", low=1)


class Layout:
    """A mesh over all devices, or over the given ones, and the rule that places arrays on it."""

    def __init__(self, config: MeshConfig, devices: Sequence[Any] | None = None) -> None:
        # In the order of the processes, so that FSDP's all-gathers stay within a host where they can.
        ordered = sorted(devices or jax.devices(), key=lambda device: (device.process_index, device.id))
        shape, auto = (config.data or len(ordered) // config.fsdp, config.fsdp), (AxisType.Auto,) * 2
        if shape[0] * shape[1] != len(ordered):
            asked = f"mesh.data × mesh.fsdp is {shape[0]} × " if config.data else "mesh.fsdp is "
            raise InputError(f"{asked}{config.fsdp}, which does not fit the {len(ordered)} devices")
        if len({getattr(device, "slice_index", 0) for device in ordered}) == 1:
            self.mesh = jax.make_mesh(shape, MESH_AXES, auto, devices=ordered)  # along a TPU's links
        else:  # several GPU hosts or TPU slices, which `make_mesh` refuses
            self.mesh = jax.sharding.Mesh(np.reshape(ordered, shape), MESH_AXES, axis_types=auto)
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.by_example = NamedSharding(self.mesh, PartitionSpec(MESH_AXES))

    def shardings(self, weights: PyTree) -> PyTree:
        """Splits each matrix along its longest axis that divides evenly. Vectors are replicated."""
        name, parts = MESH_AXES[1], self.mesh.shape[MESH_AXES[1]]

        def sharding(leaf: Any) -> NamedSharding:
            axes = [axis for axis, size in enumerate(np.shape(leaf)) if size % parts == 0]
            if parts == 1 or np.ndim(leaf) < 2 or not axes:
                return self.replicated
            longest = max(axes, key=lambda axis: leaf.shape[axis])
            return NamedSharding(self.mesh, PartitionSpec(*[None] * longest, name))

        return jax.tree.map(sharding, weights)

    def place(self, weights: PyTree) -> PyTree:
        """Shards weights that every process holds. No device ever receives more than its part."""

        def place(leaf: np.ndarray, sharding: NamedSharding) -> jax.Array:
            return jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__)

        return jax.tree.map(place, jax.tree.map(np.asarray, weights), self.shardings(weights))

    def assemble(self, rows: PyTree) -> PyTree:
        """The whole batch, from this process's rows of it."""
        return jax.make_array_from_process_local_data(self.by_example, rows)


def on_this_host(weights: PyTree) -> PyTree:
    """A whole copy of sharded weights on one local device. All processes must call this together."""
    leaves = jax.tree.leaves(weights)
    if not all(leaf.is_fully_replicated for leaf in leaves):
        replicated = NamedSharding(leaves[0].sharding.mesh, PartitionSpec())
        weights = jax.jit(_same, out_shardings=replicated)(weights)
    return jax.tree.map(lambda leaf: leaf.addressable_data(0), weights)


def _same(weights: PyTree) -> PyTree:
    return weights
