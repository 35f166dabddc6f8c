import numpy as np
import pytest

from tcjax.models.generation.sampler import Sampler

_MEAN, _SPREAD = 2.0, 0.5


def _error(solver, steps):
    """For Gaussian data the best denoiser is known, and the flow carries noise z to mean + spread × z."""

    def denoise(sample, sigma, timestep):
        assert abs(timestep - 1000 * sigma) <= 1
        signal = (1 - sigma) * _SPREAD**2
        return _MEAN + signal / ((1 - sigma) * signal + sigma**2) * (sample - (1 - sigma) * _MEAN)

    noise = np.linspace(-2, 2, 5)
    found = Sampler(solver=solver, steps=steps, shift=1).solve(denoise, noise)
    return np.abs(found - (_MEAN + _SPREAD * noise)).max()


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("unipc", 2)])
def test_solvers_converge_at_their_order(solver, order):
    assert np.log2(_error(solver, 40) / _error(solver, 80)) == pytest.approx(order, abs=0.25)
    assert _error(solver, 80) < 0.03**order
