import re
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from flax import nnx

from tcjax.layers import CrossModalBlock

RNG = np.random.default_rng(0)
CLIPS, TOKENS = RNG.standard_normal((2, 24, 8), np.float32), RNG.standard_normal((2, 4, 8), np.float32)
ROUTING = {
    "token_segments": np.array([[0, 0, 1, 1]] * 2),
    "segments": np.array([[[0.0, 6], [16, 24]]] * 2, np.float32),
}
BLOCK = CrossModalBlock(num_heads=2, dropout_rate=0.5)


@pytest.fixture(scope="module")
def params():
    return jax.jit(BLOCK.init)(jax.random.key(0), CLIPS, TOKENS)


@pytest.fixture(scope="module")
def run(params):
    return jax.jit(lambda *inputs, **options: BLOCK.apply(params, *inputs, **options, return_attention=True))


def test_a_segments_tokens_reach_only_its_clips(run):
    other = TOKENS * np.array([1, 1, -1, -1], np.float32)[:, None]
    routed, unrouted = (
        np.abs(run(CLIPS, TOKENS, **options)[0] - run(CLIPS, other, **options)[0]).max((0, 2))
        for options in (ROUTING, {})
    )
    assert routed[:8].max() < 1e-5
    assert min(routed[17:23].min(), unrouted.min()) > 0.05


def test_tokens_that_read_first_pass_on_what_they_read_but_not_across_segments(params):
    def change(block, clips, tokens, **options):
        apply = jax.jit(lambda *inputs: block.apply(params, *inputs, **options)[0])
        return np.abs(apply(CLIPS, TOKENS) - apply(clips, tokens))[:, :8].max()

    first, late = BLOCK.clone(tokens_first=True), np.where(np.arange(24)[:, None] < 16, CLIPS, -CLIPS)
    assert change(BLOCK, late, TOKENS) == 0 < 0.01 < change(first, late, TOKENS)
    assert change(first, late, TOKENS * np.array([1, 1, -1, -1], np.float32)[:, None], **ROUTING) < 1e-5


def test_attention_is_binned_by_time_and_follows_the_segments(run):
    attention = np.asarray(run(CLIPS, TOKENS, **ROUTING)[2])
    assert attention.shape == (2, 2, 4, 8)
    assert 0 < attention.sum(-1).min() <= attention.sum(-1).max() < 1
    assert max(attention[:, :, :2, 3:].max(), attention[:, :, 2:, :4].max()) < 1e-4


def test_a_similarity_draws_attention(run):
    similarity = np.zeros((2, 4, 24), np.float32)
    similarity[..., 10] = 20
    assert run(CLIPS, TOKENS, similarity=similarity)[2][..., 3].min() > 0.99


def test_padding_may_hold_anything(run):
    def padded(x, count):
        return np.pad(x, [(0, 0), (0, count), (0, 0)], constant_values=np.nan)

    masks = {
        "clip_mask": np.tile(np.arange(29) < 24, (2, 1)),
        "token_mask": np.tile(np.arange(6) < 4, (2, 1)),
    }
    clips, tokens, attention = run(padded(CLIPS, 5), padded(TOKENS, 2), **masks)
    valid = clips[:, :24], tokens[:, :4], attention[:, :, :4]
    chex.assert_trees_all_close(valid, run(CLIPS, TOKENS), atol=1e-5)
    assert not any(padding.any() for padding in (clips[:, 24:], tokens[:, 4:], attention[:, :, 4:]))


def test_dropout_follows_its_key(params):
    noisy = jax.jit(
        lambda key: BLOCK.apply(params, CLIPS, TOKENS, deterministic=False, rngs={"dropout": key})
    )
    first, again, other = (noisy(jax.random.key(seed))[0] for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segments": ROUTING["segments"]}, "go together"),
        (ROUTING | {"token_segments": ROUTING["token_segments"] + 1}, r"token_segments\[0, 2\]"),
        (ROUTING | {"segments": ROUTING["segments"][..., ::-1]}, "segment"),
        ({"clip_times": np.arange(5.0)}, "clip_times must have shape"),
    ],
)
def test_bad_arguments(params, options, message):
    with pytest.raises(ValueError, match=message):
        BLOCK.apply(params, CLIPS, TOKENS, **options)


def test_it_trains_from_nnx():
    block = nnx.bridge.ToNNX(BLOCK, rngs=nnx.Rngs(0)).lazy_init(CLIPS, TOKENS)
    gradient = nnx.jit(nnx.grad(lambda block: block(CLIPS, TOKENS, **ROUTING)[1].var()))(block)
    assert np.abs(gradient["clip_qkv"]["kernel"][...]).max() > 0


def test_the_manuals_example_learns():
    page = (Path(__file__).parents[3] / "docs/guides/operations.md").read_text()
    (code,) = (code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "CrossModalBlock" in code)
    exec(code, names := {})
    assert names["losses"][-1] < names["losses"][0] / 2
