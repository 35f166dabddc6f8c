"""Each part of Wan, and whole sampling runs, against diffusers on checkpoints that diffusers wrote."""

import jax.numpy as jnp
import numpy as np
import pytest

from tcjax.data.prompt_timeline import parse_timeline
from tcjax.models.generation.generator import compiled
from tcjax.models.generation.prompts import Tokens, tokenize
from tcjax.models.generation.sampler import Sampler
from tcjax.models.generation.wan import WanGenerator
from tcjax.pretrained.wan import configs, weights
from tcjax.pretrained.wan.presets import PRESETS, UMT5_XXL, VAE
from tcjax.pretrained.wan.transformer import Text, Transformer
from tcjax.pretrained.wan.umt5 import Umt5
from tcjax.pretrained.wan.vae import VaeDecoder

pytestmark = pytest.mark.reference

_PROMPTS = [(0, 0.4, "a cat sitting."), (0.3, 0.6, "the dog  running,"), (0.8, 1.0, "a cat jumps.")]
_TIMELINE = {
    "global": "a lawn.",
    "negative": "blurry",
    "prompts": [dict(zip(("start", "end", "text"), prompt, strict=True)) for prompt in _PROMPTS],
}
_LATENTS = (1, 5, 4, 6, 4)


@pytest.fixture(scope="module")
def torch():
    import torch

    with torch.no_grad():
        yield torch


@pytest.fixture(scope="module")
def pipeline(torch, wan_settings, tokenizer):
    import diffusers
    import transformers

    def randomised(model):
        """Norms and biases too, whose usual ones and zeros would hide a mix-up."""
        for name, parameter in model.named_parameters():
            inputs = parameter[0].numel()
            parameter.normal_(float("norm" in name and "bias" not in name), max(inputs, 9) ** -0.5)
        return model.eval()

    torch.manual_seed(0)
    text = transformers.UMT5Config(**wan_settings["text_encoder/config.json"])
    pipeline = diffusers.WanPipeline(
        tokenizer=transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>"),
        text_encoder=randomised(transformers.UMT5EncoderModel(text)),
        vae=randomised(diffusers.AutoencoderKLWan(**wan_settings["vae/config.json"])),
        scheduler=diffusers.UniPCMultistepScheduler.from_config(
            wan_settings["scheduler/scheduler_config.json"]
        ),
        boundary_ratio=0.875,
        **{
            name: randomised(diffusers.WanTransformer3DModel(**wan_settings[f"{name}/config.json"]))
            for name in configs.EXPERTS
        },
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@pytest.fixture(scope="module")
def folder(pipeline, tmp_path_factory):
    folder = tmp_path_factory.mktemp("diffusers")
    pipeline.save_pretrained(folder, max_shard_size="40KB")
    assert list(folder.glob("transformer/*.index.json"))
    return folder


@pytest.fixture(scope="module")
def generator(folder):
    return WanGenerator(folder, "float32")


@pytest.fixture(scope="module")
def noise():
    return np.random.default_rng(0).standard_normal(_LATENTS, np.float32)


def _channels_first(torch, array):
    return torch.tensor(np.moveaxis(array, -1, 1))


def test_text_encoder(pipeline, generator):
    prompt = "a cat &amp; the dog\n running. " * 20  # long enough to reach every bucket of distance
    tokens = tokenize(generator.tokenizer, 512, prompt)
    assert 200 < tokens.mask.sum() < 512
    [text] = generator.encode(Tokens.stack([tokens]))
    expected, _ = pipeline.encode_prompt(prompt, max_sequence_length=512)
    np.testing.assert_allclose(text.vectors, expected, atol=2e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.06)])
def test_transformer(torch, pipeline, folder, noise, dtype, tolerance):
    text = np.random.default_rng(1).standard_normal((1, 512, 24), np.float32)
    expert, timestep = WanGenerator(folder, dtype).experts[0], np.array([731], np.float32)
    found = compiled(expert.transformer)(expert.load(), jnp.asarray(noise), timestep, Text(jnp.asarray(text)))
    expected = pipeline.transformer(_channels_first(torch, noise), torch.tensor(timestep), torch.tensor(text))
    np.testing.assert_allclose(found, expected.sample.movedim(1, -1), atol=tolerance)


def test_vae_decoder(torch, pipeline, generator, noise):
    config = pipeline.vae.config
    latents = (noise * config.latents_std + config.latents_mean).astype(np.float32)
    expected = pipeline.vae.decode(_channels_first(torch, latents)).sample.movedim(1, -1) / 2 + 0.5
    assert expected.shape == (1, 17, 32, 48, 3)
    assert expected.std() > 0.1
    np.testing.assert_allclose(np.concatenate(list(generator.decode(noise)), axis=1), expected, atol=1e-4)


@pytest.mark.parametrize("solver", ["unipc", "euler"])
@pytest.mark.parametrize(("steps", "shift"), [(1, 3), (2, 1), (3, 5), (50, 3), (40, 12)])
def test_sampler(torch, wan_settings, noise, solver, steps, shift):
    import diffusers

    def velocity(sample, timestep):
        return np.sin(sample + timestep / 300) + sample / 2

    config = wan_settings["scheduler/scheduler_config.json"]
    scheduler = (
        diffusers.UniPCMultistepScheduler.from_config(config, flow_shift=shift)
        if solver == "unipc"
        else diffusers.FlowMatchEulerDiscreteScheduler(shift=shift)
    )
    scheduler.set_timesteps(steps)
    expected = torch.tensor(noise)
    for timestep in scheduler.timesteps:
        output = torch.tensor(velocity(expected.numpy(), float(timestep)))
        expected = scheduler.step(output, timestep, expected).prev_sample
    sampler = Sampler(solver=solver, steps=steps, shift=shift)
    found = sampler.solve(lambda sample, sigma, timestep: sample - sigma * velocity(sample, timestep), noise)
    np.testing.assert_allclose(found, expected, atol=2e-5)


def _dense_penalty(tokenizer):
    """[video tokens, text tokens], from the paper's formula and by counting tokens, with nothing of tcjax."""
    times = np.repeat(np.array([0.5, 3, 7, 11, 15]) / 16, 2 * 3)
    penalty, first = np.zeros((len(times), 512), np.float32), len(tokenizer.encode(_TIMELINE["global"])) - 1
    for start, end, text in _PROMPTS:
        count, half = len(tokenizer.encode(" ".join(text.split()))) - 1, (end - start) / 2
        window = max(half - 0.5, 0)
        sigma = (half - window) / np.sqrt(2 * np.log(10))
        beyond = np.maximum(np.abs(times - (start + end) / 2) - window, 0)
        penalty[:, first : first + count] = (beyond**2 / (2 * sigma**2))[:, None]
        first += count
    return penalty


def _reference_run(torch, pipeline, noise, penalty=None, **options):
    """With a penalty, it is the attention mask of every cross-attention layer in the conditional pass."""
    prompt = " ".join([_TIMELINE["global"], *(text for *_, text in _PROMPTS)])
    wanted, unwanted = pipeline.encode_prompt(prompt, _TIMELINE["negative"], max_sequence_length=512)
    conditional, hooks = [], []

    def note(_, __, keywords):
        conditional.append(torch.equal(keywords["encoder_hidden_states"], wanted))

    def mask(_, arguments):
        return (*arguments[:2], torch.tensor(-penalty) if conditional[-1] else None, *arguments[3:])

    for transformer in (pipeline.transformer, pipeline.transformer_2) if penalty is not None else ():
        hooks.append(transformer.register_forward_pre_hook(note, with_kwargs=True))
        hooks += [block.attn2.register_forward_pre_hook(mask) for block in transformer.blocks]
    options |= {"prompt_embeds": wanted, "negative_prompt_embeds": unwanted, "num_inference_steps": 6}
    video = pipeline(latents=_channels_first(torch, noise), height=32, width=48, num_frames=17, **options)
    for hook in hooks:
        hook.remove()
    return video.frames


def _run(generator, noise, **changes):
    plan = generator.plan(parse_timeline(_TIMELINE), height=32, width=48, steps=6, **changes)
    return np.concatenate(list(generator.decode(generator.sample([plan], jnp.asarray(noise)))), axis=1)


def test_whole_runs_with_two_experts(torch, pipeline, generator, tokenizer, noise):
    scales = {"guidance_scale": 4.0, "guidance_scale_2": 3.0}
    unrouted = _reference_run(torch, pipeline, noise, **scales)
    routed = _reference_run(torch, pipeline, noise, _dense_penalty(tokenizer), **scales)
    assert np.abs(routed - unrouted).max() > 0.05
    np.testing.assert_allclose(_run(generator, noise, routed=False), unrouted, atol=5e-4)
    np.testing.assert_allclose(_run(generator, noise), routed, atol=5e-4)


def test_whole_run_with_one_transformer_and_euler(torch, pipeline, tokenizer, noise, tmp_path):
    import diffusers

    parts = {"transformer_2": None, "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(shift=5.0)}
    single = diffusers.WanPipeline(**pipeline.components | parts)
    single.set_progress_bar_config(disable=True)
    single.save_pretrained(tmp_path)
    expected = _reference_run(torch, single, noise)
    np.testing.assert_allclose(
        _run(WanGenerator(tmp_path, "float32"), noise, routed=False), expected, atol=5e-4
    )


def test_full_size_presets_have_the_tensors_of_diffusers(torch):
    import diffusers
    import transformers

    xxl = {"vocab_size": 256384, "d_model": 4096, "d_ff": 10240, "num_heads": 64, "num_layers": 24}
    with torch.device("meta"):  # diffusers' defaults are the 14B transformer and the published VAE
        small = diffusers.WanTransformer3DModel(num_attention_heads=12, ffn_dim=8960, num_layers=30)
        vae = diffusers.AutoencoderKLWan()
        pairs = {
            Transformer(PRESETS["wan2.1-1.3b"].experts[0]): small,
            Transformer(PRESETS["wan2.1-14b"].experts[0]): diffusers.WanTransformer3DModel(),
            Umt5(UMT5_XXL): transformers.UMT5EncoderModel(transformers.UMT5Config(**xxl)),
            VaeDecoder(VAE): vae,
        }
    assert (list(VAE.mean), list(VAE.std)) == (vae.config.latents_mean, vae.config.latents_std)
    for network, reference in pairs.items():
        unused = ("encoder.", "quant_conv.") if reference is vae else ()
        expected = {n: p.squeeze().shape for n, p in reference.named_parameters() if not n.startswith(unused)}
        found = {
            name: tuple(size for size in source.shape if size > 1)
            for source in weights.sources(network).values()
            for name in source.names
        }
        assert found == expected
