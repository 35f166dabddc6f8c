"""The operations are tested under strict promotion, with their annotated shapes checked on every call."""

import os

import hypothesis
import jax
import jaxtyping
import numpy as np
import pytest

# tslearn takes longer to compile its loops than to interpret them at these sizes.
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def strict_promotion():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.fixture
def unchecked():
    """No run-time type checks, so that a bad argument meets the error that a user would see."""
    jaxtyping.config.update("jaxtyping_disable", True)
    yield
    jaxtyping.config.update("jaxtyping_disable", False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
