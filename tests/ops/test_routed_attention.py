import functools
import inspect
import types

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tcjax.ops import routed_attention, routed_attention_fn, routing_penalty
from tcjax.ops.routing import fused, tiled
from tcjax.ops.routing.relevance import needed_groups

SMALL = (2, 12, 10, 2, 8)  # batch, queries, keys, heads, width
TILED = (64, 200, 24, 8, 4)  # goes through tiles, the last of which overlaps
LARGE = (2, 1501, 320, 4, 8)  # also leaves keys out


@pytest.fixture(autouse=True, scope="module")
def fewer_key_counts():
    """Each is compiled, and four exercise what eight do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiled, "_KEY_COUNTS", 4)
        yield


def inputs(shape, dtype=jnp.float32, seed=0):
    """Thirty seconds in three segments, with the keys of each scattered among unrouted ones."""
    b, q, k, h, d = shape
    rng = np.random.default_rng(seed)
    arrays = [jnp.asarray(rng.normal(size=(b, n, h, d)), dtype) for n in (q, k, k)]
    routing = {
        "query_times": jnp.tile(jnp.linspace(0, 30, q)[None], (b, 1)),
        "key_segments": jnp.asarray(rng.permuted(np.tile(np.arange(k) % 4 - 1, (b, 1)), axis=1)),
        "segments": jnp.asarray(np.array([[0, 8], [7, 19], [22, 29]]) + rng.random((b, 3, 2)), jnp.float32),
    }
    return arrays, routing


def dense(query, key, value, *, query_times, key_segments, segments, key_mask=None, **options):
    penalty = routing_penalty(query_times, segments, **options)
    penalty = jnp.take_along_axis(penalty, key_segments[:, None], axis=2)
    bias = jnp.where(key_segments[:, None] >= 0, -penalty, 0)[:, None]
    mask = None if key_mask is None else key_mask[:, None, None]
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return jax.nn.dot_product_attention(*(x.astype(jnp.float32) for x in (query, key, value)), bias, mask)


@functools.partial(jax.jit, static_argnums=0)
def with_gradients(attention, arrays, routing):
    """The result, and a gradient in the three arrays and in the segments."""
    output, pull = jax.vjp(
        lambda xs, spans: attention(*xs, **routing | {"segments": spans}), arrays, routing["segments"]
    )
    return output, pull(
        jnp.cos(jnp.arange(output.size, dtype=jnp.float32)).reshape(output.shape).astype(output.dtype)
    )


def assert_near(actual, expected, tolerance):
    """Within the tolerance, relative to the largest entry of each array."""
    for found, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.isfinite(wanted).all()
        assert_allclose(found.astype(jnp.float32), wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


class AgainstDenseBias(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_small(self):
        arrays, routing = inputs(SMALL)
        assert_near(self.variant(routed_attention)(*arrays, **routing), dense(*arrays, **routing), 3e-6)


@pytest.mark.parametrize("shape", [SMALL, TILED, LARGE], ids=["whole", "tiled", "skipping"])
def test_result_and_gradients_match_a_dense_bias(rng, shape):
    (query, key, value), routing = inputs(shape)
    routing["key_mask"] = mask = (rng.random(key.shape[:2]) < 0.8) | (routing["key_segments"] == -1)
    spoilt = [jnp.where(mask[:, :, None, None], array, jnp.nan) for array in (key, value)]
    expected = with_gradients(dense, [query, key, value], routing)
    assert_near(with_gradients(routed_attention, [query, *spoilt], routing), expected, 1e-5)


def test_gradients_with_the_routing_held_fixed():
    arrays, routing = inputs(TILED)
    ours, expected = (
        jax.jit(jax.grad(lambda xs, routing, f=f: jnp.sin(f(*xs, **routing)).sum()))(arrays, routing)
        for f in (routed_attention, dense)
    )
    assert_near(ours, expected, 1e-5)


def test_gradients_through_a_layer_with_fixed_segments_and_one_with_learned_ones():
    (query, *rest), routing = inputs(TILED)

    def loss(attention, query, segments):
        first = attention(query, *rest, **routing)
        return jnp.sin(attention(first, *rest, **routing | {"segments": segments})).sum()

    gradient = jax.jit(jax.grad(loss, (1, 2)), static_argnums=0)
    assert_near(*(gradient(f, query, routing["segments"]) for f in (routed_attention, dense)), 2e-5)


def test_a_far_key_with_a_large_enough_logit_is_not_left_out():
    (query, key, value), routing = inputs(LARGE)
    routing["key_mask"] = jnp.ones(key.shape[:2], bool)
    far = int(jnp.argmax(routing["key_segments"][0] == 2))
    query, key = query.at[0, 0, 0].set(20.0), key.at[0, far, 0].set(20.0)
    found = with_gradients(routed_attention, [query, key, value], routing)
    assert_allclose(found[0][0, 0, 0], value[0, far, 0], rtol=1e-6)
    assert_near(found, with_gradients(dense, [query, key, value], routing), 1e-4)


@given(st.floats(0.01, 30), st.floats(-20, 20), st.floats(0, 300), st.integers(0, 2**32 - 1))
def test_keys_that_are_left_out_weigh_less_than_rounding(scale, shift, penalty, seed):
    rng = np.random.default_rng(seed)
    query, key = scale * rng.normal(size=(1, 2, 6, 2)), shift + rng.normal(size=(1, 2, 40, 2))
    table, groups = (
        penalty * (rng.random((1, 1, 5)) + rng.random((1, 6, 5)) / 10),
        rng.integers(0, 4, (1, 40)),
    )
    logits = query @ key.mT / np.sqrt(2) - table[:, None, :, groups[0]]
    weights = np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))

    operands = query.swapaxes(1, 2), key.swapaxes(1, 2), table, groups, np.arange(6)[None]
    needed = np.asarray(jax.jit(needed_groups)(*operands))[0, 0]
    assert weights[..., ~needed[groups[0]]].sum(-1).max() <= 2**-24


@pytest.mark.slow
def test_tiles_give_the_gradient_where_times_and_segments_are_fixed():
    arrays, routing = inputs(TILED)

    def gradient(attention):
        return jax.jit(jax.grad(lambda arrays: jnp.square(attention(*arrays, **routing)).sum()))(arrays)

    assert_near(gradient(routed_attention), gradient(dense), 1e-5)


def test_far_keys_are_in_fact_left_out():
    """An infinite value makes NaN of any product that reads it, even at a weight of 0."""
    (query, key, value), routing = inputs(LARGE)
    value = jnp.where((routing["key_segments"] == 2)[:, :, None, None], jnp.inf, value)
    output = jax.jit(routed_attention)(query, key, value, **routing)
    assert not np.isfinite(output[:, -1]).any()
    assert np.isfinite(output[:, 0]).all()


def test_vmap_over_examples_that_need_different_keys():
    stacked = jax.tree.map(lambda *xs: jnp.stack(xs), *(inputs(LARGE, seed=seed) for seed in (0, 1)))

    def mapped(attention):
        return jax.jit(jax.vmap(lambda arrays, routing: attention(*arrays, **routing)))

    stacked[1]["query_times"] = stacked[1]["query_times"].at[1].multiply(0.5)
    assert_near(mapped(routed_attention)(*stacked), mapped(dense)(*stacked), 3e-6)


def test_any_leading_axes_or_none():
    arrays, routing = inputs(SMALL)
    expected = with_gradients(dense, arrays, routing)
    assert_near(with_gradients(jax.vmap(routed_attention), arrays, routing), expected, 1e-5)
    deeper, routing = jax.tree.map(lambda x: x[:, None], (arrays, routing))
    assert_near(jax.jit(routed_attention)(*deeper, **routing)[:, 0], expected[0], 1e-5)


def test_scratch_memory_is_far_below_a_bias_array():
    arrays, routing = jax.eval_shape(lambda: inputs((1, 65536, 512, 1, 16)))
    program = jax.jit(routed_attention).lower(*arrays, **routing).compile()
    assert program.memory_analysis().temp_size_in_bytes < 65536 * 512 * 4 / 5


def test_bfloat16_is_as_close_as_its_rounding():
    arrays, routing = inputs(TILED, jnp.bfloat16)
    output, (gradients, _) = with_gradients(routed_attention, arrays, routing)
    expected, (expected_gradients, _) = with_gradients(
        dense, [x.astype(jnp.float32) for x in arrays], routing
    )
    chex.assert_type([output, *gradients], jnp.bfloat16)
    assert_near((output, gradients), (expected, expected_gradients), 2e-2)


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 2e-2)])
def test_fused_route_matches_through_the_portable_kernel(monkeypatch, dtype, tolerance):
    monkeypatch.setattr(fused, "attend", functools.partial(fused.attend, kernel="xla"))
    arrays, routing = inputs(SMALL, dtype)
    routing["key_mask"] = jnp.arange(10)[None] != jnp.array([[3], [7]])
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):  # for JAX's own kernel
        found = with_gradients(functools.partial(routed_attention, implementation="cudnn"), arrays, routing)
    assert_near(found, with_gradients(dense, [x.astype(jnp.float32) for x in arrays], routing), tolerance)


@pytest.mark.parametrize(("capability", "widest"), [("8.0", 128), ("9.0", 256), ("10.0", 128), ("12.0", 128)])
def test_cudnn_takes_heads_wider_than_128_only_on_hopper(monkeypatch, capability, widest):
    monkeypatch.setattr(jax, "devices", lambda: [types.SimpleNamespace(compute_capability=capability)])
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda query, *_, **__: query)

    def traced(depth):  # the four groups take eight more columns
        head = jax.ShapeDtypeStruct((1, 2, 1, depth), jnp.bfloat16)
        attend = functools.partial(inspect.unwrap(fused.attend), kernel="cudnn")
        return jax.eval_shape(attend, head, head, head, np.zeros((1, 2, 4), "f"), np.zeros((1, 2), "i"))

    assert traced(widest - 8).shape[-1] == widest - 8
    with pytest.raises(ValueError, match=f"widen to {widest + 8}, and cuDNN takes at most {widest}"):
        traced(widest - 7)


def test_fused_route_keeps_a_large_penalty_that_a_large_logit_cancels():
    query, value = (
        jnp.full((1, 1, 1, 1), 16, jnp.bfloat16),
        jnp.array([0, 1], jnp.bfloat16).reshape(1, 2, 1, 1),
    )
    table = jnp.array([[[0, 513.3]]])  # bfloat16 alone would make it 512
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        output = fused.attend(query, 32 * value, value, table, jnp.array([[0, 1]]), kernel="xla")
    assert_allclose(float(output.item()), jax.nn.sigmoid(512 - 513.3), rtol=1e-2)


def test_a_query_far_from_every_segment_keeps_its_logits():
    arrays, routing = inputs(SMALL)
    routing |= {"key_segments": jnp.zeros((2, 10), int), "query_times": routing["query_times"] + 1e5}
    assert_near(
        routed_attention(*arrays, **routing),
        dense(*arrays, **routing | {"key_segments": -jnp.ones((2, 10), int)}),
        3e-6,
    )


def test_fewer_key_heads_are_shared():
    (query, key, value), routing = inputs((2, 12, 10, 4, 8))
    arrays = query, key[:, :, :2], value[:, :, :2]
    assert_near(routed_attention(*arrays, **routing), dense(*arrays, **routing), 3e-6)


def test_no_valid_key_gives_zero():
    arrays, routing = inputs(SMALL)
    output, gradients = with_gradients(
        routed_attention, arrays, routing | {"key_mask": jnp.zeros((2, 10), bool)}
    )
    for array in jax.tree.leaves((output, gradients)):
        assert_array_equal(array, 0)


def test_unused_segments_may_hold_anything():
    arrays, routing = inputs(SMALL)
    more = jnp.concatenate([routing["segments"], jnp.tile(jnp.array([[[0, 0], [jnp.nan, 1]]]), (2, 1, 1))], 1)
    assert_near(routed_attention(*arrays, **routing | {"segments": more}), dense(*arrays, **routing), 3e-6)
    chex.assert_tree_all_finite(with_gradients(routed_attention, arrays, routing | {"segments": more}))


FAULTS = [
    ("segments", (1, 1), (5, 5), r"segments\[1, 1\] is \(5, 5\)"),
    ("segments", (1, 0), (7, 3), r"segments\[1, 0\] is \(7, 3\)"),
    ("key_segments", (1, 4), 3, r"key_segments\[1, 4\] is 3, but there are 3 segments"),
    ("key_segments", (1, 4), -2, r"key_segments\[1, 4\] is -2"),
]


@pytest.mark.parametrize(("name", "place", "fault", "message"), FAULTS)
def test_bad_routing_raises_or_if_traced_gives_nan(name, place, fault, message):
    for shape in (SMALL, LARGE):
        arrays, routing = inputs(shape)
        routing[name] = routing[name].at[place].set(jnp.asarray(fault, routing[name].dtype))
        with pytest.raises(ValueError, match=message):
            routed_attention(*arrays, **routing)
        output = jax.jit(routed_attention)(*arrays, **routing)
        assert np.isfinite(output[0]).all()
        assert np.isnan(output[1]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query_times": np.zeros((2, 11))}, r"query_times must have shape \(2, 12\)"),
        ({"key_segments": np.zeros((2, 10))}, "key_segments must be integers"),
        ({"segments": np.zeros((3, 2))}, r"segments must have shape \(2, s, 2\)"),
        ({"key_mask": np.ones(10, bool)}, r"key_mask must have shape \(2, 10\)"),
        ({"implementation": "cudnn"}, "needs bfloat16 or float16"),
        ({"implementation": "flash"}, "implementation must be"),
    ],
)
@pytest.mark.usefixtures("unchecked")
def test_bad_arguments_raise(options, message):
    arrays, routing = inputs(SMALL)
    with pytest.raises(ValueError, match=message):
        routed_attention(*arrays, **routing | options)


def flax_api(name):
    """NNX reaches into JAX's private modules, so the newest Flax may lag behind the newest JAX."""
    return pytest.importorskip(f"flax.{name}", exc_type=ImportError)


def flax_layer(api, attention_fn, **settings):
    """A function of (video, text, mask), with the same parameters whatever its attention."""
    if api == "nnx":
        nnx = flax_api(api)
        layer = nnx.MultiHeadAttention(
            2, 16, attention_fn=attention_fn, decode=False, rngs=nnx.Rngs(0), **settings
        )
        return lambda video, text, mask: layer(video, text, mask=mask)
    layer = linen.MultiHeadDotProductAttention(2, attention_fn=attention_fn, **settings)
    keys = {"params": jax.random.key(0), "dropout": jax.random.key(1)}
    return lambda video, text, mask: layer.init_with_output(keys, video, text, mask=mask)[0]


@pytest.mark.parametrize("api", ["linen", "nnx"])
def test_works_as_the_attention_of_a_flax_layer(api):
    (video, text, _), routing = inputs(SMALL)
    video, text = video.reshape(2, 12, 16), text.reshape(2, 10, 16)
    with jax.numpy_dtype_promotion("standard"):
        reference = flax_layer(api, lambda query, key, value, mask, **_: dense(query, key, value, **mask))
        layer = flax_layer(api, routed_attention_fn)
        assert_near(jax.jit(layer)(video, text, routing), jax.jit(reference)(video, text, routing), 1e-5)
        one = jax.tree.map(lambda x: x[1], (video, text, routing))
        assert_near(jax.jit(jax.vmap(layer))(video, text, routing)[1], jax.jit(layer)(*one), 1e-5)
        with pytest.raises(ValueError, match=r"mask must broadcast to .* \(2, 2, 12, 10\)"):
            layer(video, text, jnp.ones((2, 10), bool))


@pytest.mark.parametrize("api", ["linen", "nnx"])
def test_a_flax_layer_with_ordinary_masks_and_dropout_matches_flax(rng, api):
    (video, text, _), routing = inputs(SMALL)
    video, text = video.reshape(2, 12, 16), text.reshape(2, 10, 16)
    ordinary = linen.make_attention_mask(rng.random((2, 12)) < 0.8, rng.random((2, 10)) < 0.8)
    penalty = routing_penalty(routing["query_times"], routing["segments"])
    owners = routing["key_segments"][:, None]
    bias = jnp.where(owners >= 0, -jnp.take_along_axis(penalty, owners, axis=2), 0)[:, None]
    plain = flax_api(api).dot_product_attention

    @jax.jit
    def results():
        def run(attention_fn, mask):
            return flax_layer(api, attention_fn, dropout_rate=0.3, deterministic=False)(video, text, mask)

        ours = [run(routed_attention_fn, mask) for mask in (None, ordinary, routing | {"mask": ordinary})]
        return ours, [
            run(plain, None),
            run(plain, ordinary),
            run(functools.partial(plain, bias=bias), ordinary),
        ]

    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        assert_near(*results(), 1e-5)


def test_a_causal_layer_sees_no_later_key():
    (query, key, value), routing = inputs(SMALL)
    output = jax.jit(lambda: routed_attention_fn(query, key, value, mask=routing, is_causal=True))()
    assert_allclose(output[:, 0], value[:, 0], rtol=1e-6)
