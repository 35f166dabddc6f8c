"""Where each parameter of Wan's networks lies in a diffusers checkpoint, and how it is read."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util
from numpy.typing import DTypeLike

from tcjax.errors import InputError
from tcjax.pretrained import hub
from tcjax.pretrained.wan.transformer import Transformer
from tcjax.pretrained.wan.umt5 import Umt5
from tcjax.pretrained.wan.vae import VaeDecoder
from tcjax.pretrained.weights import Weights

Network = Transformer | Umt5 | VaeDecoder

# Rewrites, applied in order, from a parameter's path to its tensor's name. `{}` stands for the layer.
_TRANSFORMER = {
    r"^patches": "patch_embedding",
    r"^time_in": "condition_embedder.time_embedder.linear_1",
    r"^time_out": "condition_embedder.time_embedder.linear_2",
    r"^time_modulation": "condition_embedder.time_proj",
    r"^text\.in": "condition_embedder.text_embedder.linear_1",
    r"^text\.out": "condition_embedder.text_embedder.linear_2",
    r"^head": "proj_out",
    r"^blocks": "blocks.{}",
    r"modulation$": "scale_shift_table",
    r"attention\.([qk])\w+_norm": r"attention.norm_\1",
    r"attention\.([qkv])\w+": r"attention.to_\1",
    r"attention\.out": "attention.to_out.0",
    r"self_attention": "attn1",
    r"cross_attention": "attn2",
    r"cross_norm": "norm2",
    r"mlp\.in": "ffn.net.0.proj",
    r"mlp\.out": "ffn.net.2",
    r"(kernel|scale)$": "weight",
}
_UMT5 = {
    r"^words": "shared.weight",
    r"^norm": "encoder.final_layer_norm",
    r"^blocks": "encoder.block.{}.layer",
    r"attention_norm": "0.layer_norm",
    r"\.([qkvo])(uery|ey|alue|ut)\b": r".0.SelfAttention.\1",
    r"positions": "0.SelfAttention.relative_attention_bias.weight",
    r"mlp_norm": "1.layer_norm",
    r"mlp_gate": "1.DenseReluDense.wi_0",
    r"mlp_in": "1.DenseReluDense.wi_1",
    r"mlp_out": "1.DenseReluDense.wo",
    r"(kernel|scale)$": "weight",
}
_VAE = {
    r"^(?!latents)": "decoder.",
    r"^latents": "post_quant_conv",
    r"\.conv\.": ".",
    r"middle_(\d)": r"mid_block.resnets.\1",
    r"attention\.qkv": "attention.to_qkv",
    r"attention\.out": "attention.proj",
    r"attention": "mid_block.attentions.0",
    r"stage_(\d+)_(\d+)": r"up_blocks.\1.resnets.\2",
    r"upsample_(\d+)\.time": r"up_blocks.\1.upsamplers.0.time_conv",
    r"upsample_(\d+)\.space": r"up_blocks.\1.upsamplers.0.resample.1",
    r"(conv|norm)_(\d)": r"\1\2",
    r"shortcut": "conv_shortcut",
    r"kernel$": "weight",
    r"scale$": "gamma",
}
_REWRITES: Mapping[type, Mapping[str, str]] = {Transformer: _TRANSFORMER, Umt5: _UMT5, VaeDecoder: _VAE}


@dataclasses.dataclass(frozen=True)
class Source:
    """The tensors that make one parameter: one, or one for each of the layers that it stacks.

    Attributes:
        shape: Of each tensor, apart from any axes of length 1 that it has besides.
        axes: The transposition from the stack of those tensors to the stack that Flax has.
    """

    parameter: jax.ShapeDtypeStruct
    names: list[str]
    shape: tuple[int, ...]
    axes: tuple[int, ...]


def parameter_shapes(network: Network) -> Any:
    """The parameters as they are loaded: large matrices in the network's `dtype`, and the rest in float32."""

    def as_loaded(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        narrow = path[-1] in ("kernel", "words") and not path[0].startswith("time_")
        dtype: DTypeLike = getattr(network, "dtype", np.float32) if narrow else np.float32
        return jax.ShapeDtypeStruct(leaf.shape, dtype)

    return traverse_util.path_aware_map(as_loaded, jax.eval_shape(network.initialise, jax.random.key(0)))


def sources(network: Network) -> dict[str, Source]:
    """By each parameter's dotted path."""
    found = {}
    for path, parameter in traverse_util.flatten_dict(parameter_shapes(network), sep=".").items():
        name = path
        for pattern, replacement in _REWRITES[type(network)].items():
            name = re.sub(pattern, replacement, name)
        layers, *shape = parameter.shape if "{}" in name else (1, *parameter.shape)
        axes = list(range(1, len(shape) + 1))
        if path.endswith("kernel"):  # PyTorch has [out, in, *window], and Flax [*window, in, out]
            shape, axes = [shape[-1], shape[-2], *shape[:-2]], [*axes[2:], 2, 1]
        found[path] = Source(parameter, [name.format(n) for n in range(layers)], tuple(shape), (0, *axes))
    return found


class Checkpoint:
    """One network's weights. Opening finds or downloads them and checks every shape, but reads no tensor."""

    def __init__(self, model: str | Path, folder: str, network: Network) -> None:
        stem = "model" if isinstance(network, Umt5) else "diffusion_pytorch_model"
        self._weights: Weights = hub.weights(model, f"{folder}/{stem}")
        self._sources = sources(network)
        if "encoder.embed_tokens.weight" in self._weights:  # tied, so either name may be the one saved
            words = dataclasses.replace(self._sources["words"], names=["encoder.embed_tokens.weight"])
            self._sources["words"] = words
        for source in self._sources.values():
            for name in source.names:
                if _squeezed(found := self._weights.shape(name)) != _squeezed(source.shape):
                    raise InputError(
                        f"{self._weights.path}: the tensor {name!r} has shape {found}, "
                        f"but the config implies {source.shape}"
                    )

    def load(self) -> dict[str, Any]:
        """The variables, on the device. The host holds one parameter at a time."""
        params = {path: self._read(source) for path, source in self._sources.items()}
        return {"params": traverse_util.unflatten_dict(params, sep=".")}

    def _read(self, source: Source) -> jax.Array:
        weights = self._weights.astype(source.parameter.dtype)
        stack = np.empty((len(source.names), *source.shape), weights.dtype)
        for layer, name in enumerate(source.names):
            stack[layer] = weights.read(name).reshape(source.shape)
        return _arranged(stack, source.axes, source.parameter.shape).block_until_ready()


@functools.partial(jax.jit, static_argnums=(1, 2))
def _arranged(stack: jax.Array, axes: tuple[int, ...], shape: tuple[int, ...]) -> jax.Array:
    """On the device, which transposes gigabytes far sooner than NumPy does."""
    return stack.transpose(axes).reshape(shape)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
