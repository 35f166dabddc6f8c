import numpy as np
import pytest
import safetensors.numpy

from tcjax.errors import InputError
from tcjax.training.grounder.fitting import Fits
from tcjax.training.grounder.start import Start, kept_start

START = Start(Fits({"mean": np.ones(2)}, {"mean": np.zeros((3, 2))}), np.eye(2))


def test_it_is_made_once(tmp_path):
    kept_start(tmp_path, lambda: START)
    np.testing.assert_equal(kept_start(tmp_path, lambda: pytest.fail("it was made again")), START)


@pytest.mark.parametrize("metadata", [{"version": "2"}, None])
def test_another_version_is_refused(tmp_path, metadata):
    kept_start(tmp_path, lambda: START)
    file = tmp_path / "start.safetensors"
    file.write_bytes(safetensors.numpy.save(safetensors.numpy.load(file.read_bytes()), metadata))
    with pytest.raises(InputError, match=r"start\.safetensors: .*'version' is .* reads 1"):
        kept_start(tmp_path, lambda: START)
