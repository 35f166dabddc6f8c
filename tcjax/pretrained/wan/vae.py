"""The decoder of Wan's causal video VAE. It takes a latent frame at a time, so length costs no memory."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tcjax.pretrained.wan.attention import attend

Frames = Float[Array, "batch frames height width channels"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class VaeConfig:
    """The decoder's stages in the order that it runs them.

    Attributes:
        widths: Of each stage. All but the last end by doubling the height and width.
        doubles_time: For each of those, whether it doubles the frames too.
        blocks: The residual blocks in a stage.
        mean: Of each latent channel. The transformer works on latents standardised by it and `std`.
    """

    widths: tuple[int, ...]
    doubles_time: tuple[bool, ...]
    blocks: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def time_stride(self) -> int:
        return 2 ** sum(self.doubles_time)

    @property
    def space_stride(self) -> int:
        return 2 ** (len(self.widths) - 1)


class VaeDecoder(nn.Module):
    """From standardised latents to pixels between -1 and 1.

    Call it on the first latent frame, which becomes one picture, and then on the later ones in order, each of
    which becomes `time_stride` pictures. The mutable collection "past" carries the convolutions' memory.
    """

    config: VaeConfig

    @nn.compact
    def __call__(self, latents: Frames, first: bool) -> Frames:
        config = self.config
        mean, std = jnp.array([config.mean, config.std]).reshape(2, 1, 1, 1, 1, -1)
        x = nn.Dense(len(config.mean), name="latents")(latents * std + mean)
        x = _CausalConv(config.widths[0], name="conv_in")(x)
        x = _Residual(config.widths[0], name="middle_0")(x)
        x = _Residual(config.widths[0], name="middle_1")(_FrameAttention(name="attention")(x))
        for stage, width in enumerate(config.widths):
            for block in range(config.blocks):
                x = _Residual(width, name=f"stage_{stage}_{block}")(x)
            if stage < len(config.doubles_time):
                x = _Upsample(config.doubles_time[stage], name=f"upsample_{stage}")(x, first)
        return _CausalConv(3, name="conv_out")(nn.silu(_norm("norm_out")(x))).clip(-1, 1)

    @nn.nowrap
    def initialise(self, key: Array) -> Any:
        """Random parameters."""
        return self.init(key, jnp.zeros((1, 1, 1, 1, len(self.config.mean))), True)["params"]


def _norm(name: str) -> nn.Module:
    return nn.RMSNorm(epsilon=1e-24, name=name)


class _CausalConv(nn.Module):
    """Sees each frame and the two before it, which are zeros at the start."""

    width: int
    reach: int = 1

    @nn.compact
    def __call__(self, x: Frames) -> Frames:
        past = self.variable("past", "frames", jnp.zeros, (len(x), 2, *x.shape[2:]), x.dtype)
        x = jnp.concatenate([past.value, x], axis=1)
        past.value = x[:, -2:]
        side = 2 * self.reach + 1
        return nn.Conv(self.width, (3, side, side), padding=(0, self.reach, self.reach), name="conv")(x)


class _Residual(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Frames) -> Frames:
        shortcut = x if x.shape[-1] == self.width else nn.Dense(self.width, name="shortcut")(x)
        for layer in (1, 2):
            x = _CausalConv(self.width, name=f"conv_{layer}")(nn.silu(_norm(f"norm_{layer}")(x)))
        return shortcut + x


class _FrameAttention(nn.Module):
    """One head, within each frame."""

    @nn.compact
    def __call__(self, x: Frames) -> Frames:
        batch, frames, _, _, width = x.shape
        projected = nn.Dense(3 * width, name="qkv")(_norm("norm")(x))
        mixed = attend(*jnp.split(projected.reshape(batch * frames, -1, 1, 3 * width), 3, axis=-1))
        return x + nn.Dense(width, name="out")(mixed.reshape(x.shape))


class _Upsample(nn.Module):
    doubles_time: bool

    @nn.compact
    def __call__(self, x: Frames, first: bool) -> Frames:
        batch, frames, height, breadth, width = x.shape
        if self.doubles_time:
            # The first frame stands for a still image: it stays single, and later frames see zeros for it.
            pairs = _CausalConv(2 * width, reach=0, name="time")(jnp.zeros_like(x) if first else x)
            pairs = jnp.moveaxis(pairs.reshape(batch, frames, height, breadth, 2, width), 4, 2)
            x = x if first else jax.lax.collapse(pairs, 1, 3)
        return nn.Conv(width // 2, (3, 3), name="space")(x.repeat(2, axis=2).repeat(2, axis=3))
