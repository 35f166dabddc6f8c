"""The pretrained networks at their full sizes with random weights, in bfloat16, beside PyTorch's.

`accelerator.py` runs these. They are timed only: that the results agree is the business of the tests.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.measure import Contender, compare, compiled, on_torch, peer, torch_device
from tcjax.models.video_llm.attention import Tokens
from tcjax.models.video_llm.context import Context
from tcjax.models.video_llm.decoding import decode
from tcjax.models.video_llm.lora import LoraConfig, adapted_decoder, new_adapters
from tcjax.pretrained.backbone import text_positions
from tcjax.pretrained.decoder.model import Decoder, DecoderConfig
from tcjax.pretrained.kernels import fastest_kernel
from tcjax.pretrained.qwen_vl.presets import PRESETS as QWEN
from tcjax.pretrained.qwen_vl.vision import QwenVision
from tcjax.pretrained.siglip.vision import ImageEmbedder, VisionConfig
from tcjax.pretrained.wan.presets import PRESETS as WAN
from tcjax.pretrained.wan.transformer import Routing, Text, Transformer
from tcjax.pretrained.wan.weights import parameter_shapes
from tcjax.training.tuning.objective import FROZEN, Batch, TcasConfig, tuning_loss

DTYPE, QUESTION, ANSWER = jnp.bfloat16, 48, 32  # the last two in tokens
_SMALL = {"width": 256, "mlp_width": 64, "layers": 1, "heads": 2}  # for a rehearsal


def decoding(rehearse: bool) -> None:
    config, video, visual = _language_model("3B", rehearse)
    decoder = adapted_decoder(config, None, DTYPE)
    variables, theirs = {"params": _decoder_params(config)}, _qwen(config)

    def ours(count: int) -> Any:
        context = Context(decoder, variables, video, visual)
        return decode(context, [[1] * QUESTION] * count, max_tokens=ANSWER, stops=[config.vocabulary_size])

    def generate(torch: Any, count: int) -> Any:
        ids = torch.ones(count, len(visual) + QUESTION, dtype=int, device=theirs.device)
        return theirs.generate(ids, attention_mask=ids, max_new_tokens=ANSWER, do_sample=False)

    for count in (1,) if rehearse else (1, 16):
        contenders = {f"tcjax, {decoder.kernel}": Contender(functools.partial(ours, count))}
        if theirs:
            contenders["transformers"] = on_torch(functools.partial(generate, count=count))
        compare(f"Reading {len(visual)} tokens of video, and {count} answers of {ANSWER} tokens", contenders)


def tuning(rehearse: bool) -> None:
    """One example of the recipe `charades_vtune`."""
    config, video, visual = _language_model("7B", rehearse)
    lora, text = LoraConfig(), 512
    tokens = Tokens.joined([video, Tokens.of_text([1] * text, len(visual), 1)])
    places = np.arange(len(tokens.ids) - 4 * ANSWER, len(tokens.ids)) - 1
    example = Batch(tokens, visual, places, np.ones_like(places), np.ones(len(places), np.float32))
    batch, adapters, frozen = jax.device_put(
        (
            jax.tree.map(lambda x: x[None], example),
            new_adapters(lora, config, 0).params,
            _decoder_params(config),
        )
    )

    def gradient(decoder: Decoder, tcas: float) -> Contender:
        def loss(adapters: Any, frozen: Any, batch: Batch) -> jax.Array:
            variables = {"params": adapters, FROZEN: frozen}
            return tuning_loss(decoder, TcasConfig(weight=tcas), variables, batch, jax.random.key(0))[0]

        return compiled(jax.grad(loss), adapters, frozen, batch)

    decoder = adapted_decoder(config, lora, DTYPE, remat=True)
    contenders = {f"tcjax, {decoder.kernel}, TCAS {weight}": gradient(decoder, weight) for weight in (0, 0.5)}
    if decoder.kernel != "xla":
        contenders["tcjax, xla, TCAS 0"] = gradient(decoder.clone(kernel="xla"), 0)
    if (peft := peer("peft")) and (base := _qwen(config)):
        base.gradient_checkpointing_enable()
        targets = [f"{name}_proj" for name in "qkvo"]
        theirs = peft.get_peft_model(base, peft.LoraConfig(r=lora.rank, target_modules=targets)).train()

        def backward(torch: Any) -> None:
            ids = torch.ones(1, len(tokens.ids), dtype=int, device=base.device)
            logits = theirs(ids, use_cache=False, logits_to_keep=len(places)).logits[0]
            torch.nn.functional.cross_entropy(logits.float(), ids[0, : len(places)]).backward()

        contenders["transformers with PEFT"] = on_torch(backward)
    compare(f"The adapters' gradient on {len(visual)} tokens of video and {text} of text", contenders)


def video_tower(rehearse: bool) -> None:
    """One batch of frames, at the size that `charades_vtune` takes them."""
    _, config = QWEN["Qwen/Qwen2.5-VL-7B-Instruct"]
    tower = QwenVision(dataclasses.replace(config, **_SMALL) if rehearse else config, DTYPE)
    pixels = jnp.ones((2, 2, 56, 56, 3) if rehearse else (20, 2, 224, 448, 3))
    variables = _drawn(jax.eval_shape(tower.init, jax.random.key(0), pixels[0]))
    contenders = {"tcjax": compiled(jax.vmap(tower.apply, (None, 0)), variables, pixels)}
    compare(f"Qwen2.5-VL's vision tower on {len(pixels)} pairs of frames", contenders)


def image_tower(rehearse: bool) -> None:
    config = VisionConfig(**_SMALL, image_size=32) if rehearse else VisionConfig()
    pixels = jnp.ones((2 if rehearse else 64, config.image_size, config.image_size, 3))
    variables = _drawn(jax.eval_shape(ImageEmbedder(config).init, jax.random.key(0), pixels))
    exact = jax.default_matmul_precision("highest")(ImageEmbedder(config).apply)
    contenders = {
        "tcjax": compiled(ImageEmbedder(config, DTYPE).apply, variables, pixels),
        "tcjax, float32": compiled(exact, variables, pixels),
    }
    if transformers := peer("transformers"):
        settings = transformers.SiglipVisionConfig(**_sizes(config), image_size=config.image_size)
        theirs = _built(lambda: transformers.SiglipVisionModel(settings))

        def embed(torch: Any) -> Any:
            shape = len(pixels), 3, config.image_size, config.image_size
            return theirs(torch.ones(shape, dtype=theirs.dtype, device=theirs.device))

        contenders["transformers"] = on_torch(embed)
    compare(f"SigLIP's image tower on {len(pixels)} frames", contenders)


def generator(rehearse: bool) -> None:
    config = dataclasses.replace(WAN["wan2.1-1.3b"].experts[0], **_SMALL if rehearse else {})
    frames, height, width = (4, 4, 4) if rehearse else (21, 60, 104)
    depth, tokens = config.width // config.heads, 16 if rehearse else 512
    network = Transformer(config, "bfloat16", fastest_kernel(depth, "bfloat16"))
    variables, latents = (
        {"params": _drawn(parameter_shapes(network))},
        jnp.ones((1, frames, height, width, 16)),
    )
    spans = (jnp.arange(4.0)[:, None] + jnp.arange(2.0)) * frames / 4
    owners = jnp.arange(tokens) * 5 // tokens - 1
    routing = Routing(jnp.arange(0.5, frames)[None], owners[None], spans[None], epsilon=0.1, decay=2.0)
    vectors = jnp.ones((1, tokens, config.text_width))
    contenders = {
        name: compiled(network.apply, variables, latents, jnp.ones(1), Text(vectors, routing=own))
        for name, own in {"tcjax, routed": routing, "tcjax, unrouted": None}.items()
    }
    if diffusers := peer("diffusers"):
        sizes = {
            "num_attention_heads": config.heads,
            "ffn_dim": config.mlp_width,
            "num_layers": config.layers,
        }
        theirs = _built(lambda: diffusers.WanTransformer3DModel(attention_head_dim=depth, **sizes))

        def denoise(torch: Any) -> Any:
            ones = functools.partial(torch.ones, dtype=torch.bfloat16, device=theirs.device)
            return theirs(ones(1, 16, frames, height, width), ones(1), ones(vectors.shape))

        contenders["diffusers, unrouted"] = on_torch(denoise)
    compare(f"One pass of Wan's transformer over {frames} × {height} × {width} latents", contenders)


def _language_model(size: str, rehearse: bool) -> tuple[DecoderConfig, Tokens, np.ndarray]:
    """Qwen2.5-VL, and a video of 32 timestamps as its prefix."""
    config, _ = QWEN[f"Qwen/Qwen2.5-VL-{size}-Instruct"]
    config = dataclasses.replace(config, **_SMALL, key_heads=2, vocabulary_size=64) if rehearse else config
    count = 32 if rehearse else 4096
    zeros = np.zeros(count, int)
    video = Tokens(zeros, text_positions(0, count), zeros, np.arange(count) * 32 // count)
    return config, video, np.random.default_rng(0).normal(size=(count, config.width)).astype(DTYPE)


def _decoder_params(config: DecoderConfig) -> Any:
    def shapes() -> Any:
        x, positions = jnp.zeros((1, 1, config.width)), jnp.zeros((1, 1, 3), int)
        return Decoder(config).init(jax.random.key(0), x, positions, lambda query, *_: (query, None))[
            "params"
        ]

    return _drawn(jax.tree.map(lambda leaf: leaf.update(dtype=DTYPE), jax.eval_shape(shapes)))


def _drawn(shapes: Any) -> Any:
    return jax.tree.map(
        lambda leaf: 0.02 * jax.random.normal(jax.random.key(0), leaf.shape, leaf.dtype), shapes
    )


def _qwen(config: DecoderConfig) -> Any:
    if not (transformers := peer("transformers")):
        return None
    more = {"vocab_size": config.vocabulary_size, "num_key_value_heads": config.key_heads}
    return _built(lambda: transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**_sizes(config), **more)))


def _sizes(config: Any) -> dict[str, int]:
    """As transformers names them."""
    names = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
    return dict(zip(names, (config.width, config.mlp_width, config.layers, config.heads), strict=True))


def _built(build: Callable[[], Any]) -> Any:
    import torch

    with torch.device(torch_device()):
        return build().to(torch.bfloat16).eval().requires_grad_(False)
