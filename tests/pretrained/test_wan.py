import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tcjax.pretrained.kernels import fastest_kernel
from tcjax.pretrained.wan import attention
from tcjax.pretrained.wan.presets import PRESETS
from tcjax.pretrained.wan.transformer import Routing, Text, Transformer
from tcjax.pretrained.wan.umt5 import Umt5
from tcjax.pretrained.wan.vae import VaeDecoder
from tcjax.pretrained.wan.weights import parameter_shapes

_SMALL, _LARGE = PRESETS["wan2.1-1.3b"], PRESETS["wan2.2-a14b"]


@pytest.mark.parametrize(
    ("network", "count"),
    [
        (Transformer(_SMALL.experts[0], "bfloat16"), 1_418_996_800),
        (Transformer(_LARGE.experts[1], "bfloat16"), 14_288_491_584),
        (Umt5(_LARGE.text, "bfloat16"), 5_680_910_336),
        (VaeDecoder(_LARGE.vae), 73_295_603),
    ],
)
def test_presets_have_the_published_sizes(network, count):
    assert sum(leaf.size for leaf in jax.tree.leaves(parameter_shapes(network))) == count


def test_no_array_at_full_size_is_as_large_as_an_attention_matrix():
    transformer, latents = Transformer(_SMALL.experts[0], "bfloat16"), (1, 21, 60, 104, 16)
    routing = Routing(jnp.zeros((1, 21)), jnp.zeros((1, 512), int), jnp.array([[[0.0, 5.0]]]), 0.1, 0.5)
    program = jax.make_jaxpr(transformer.apply)(
        {"params": parameter_shapes(transformer)},
        jax.ShapeDtypeStruct(latents, np.float32),
        jnp.zeros(1),
        Text(jax.ShapeDtypeStruct((1, 512, 4096), np.float32), routing=routing),
    )

    def sizes(jaxpr):
        for equation in jaxpr.eqns:
            yield from (variable.aval.size for variable in equation.outvars)
            for inner in equation.params.values():
                yield from sizes(inner) if hasattr(inner, "eqns") else ()

    assert program.out_avals[0].shape == latents
    assert max(sizes(program)) == 32_760 * 8960 < 32_760**2  # the MLP's hidden layer, not even one head


def test_tiles_of_queries_give_the_whole_attention(monkeypatch):
    query, key, value = np.random.default_rng(0).standard_normal((3, 2, 23, 2, 4), np.float32)
    mask = np.arange(23) < np.array([[23], [9]])
    expected = jax.jit(jax.nn.dot_product_attention)(query, key, value, mask=mask[:, None, None])
    monkeypatch.setattr(attention, "_LOGITS", 500)  # five tiles, and the last is short
    np.testing.assert_allclose(jax.jit(attention.attend)(query, key, value, mask), expected, atol=1e-6)


def test_a_fused_kernel_that_does_not_run_is_not_chosen(monkeypatch, caplog):
    if jax.default_backend() == "gpu":
        pytest.skip("it may run here")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert fastest_kernel.__wrapped__(8, "bfloat16") == "xla"
    assert fastest_kernel.__wrapped__(8, "bfloat16", decoder=True) == "xla"
    assert caplog.text.count("heads of 8 in bfloat16 falls back from cuDNN to XLA") == 2
