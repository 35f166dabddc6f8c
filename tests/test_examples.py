"""The example in the docstring of each public name."""

import doctest
import importlib
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from tests.models.generation.conftest import tokenizer, weightless_wan  # noqa: F401

MODULES = map(
    importlib.import_module, ["tcjax", *(f"tcjax.{n}" for n in ("ops", "layers", "timeline", "evaluation"))]
)
PUBLIC = {name: module for module in MODULES for name in module.__all__}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, lamp_data, weightless_wan):  # noqa: F811
    """With the data set, the run and the checkpoint that examples name."""
    root = tmp_path_factory.mktemp("examples")
    shutil.copytree(lamp_data, root / "lamps")
    shutil.copytree(Path(__file__).parent / "stored/run_v1", root / "runs/lamps")
    shutil.copytree(weightless_wan, root / "checkpoints/wan")
    return root


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, folder, monkeypatch):
    value = getattr(PUBLIC[name], name)
    if isinstance(value, types.UnionType):
        assert all(member.__name__ in PUBLIC for member in value.__args__)
        return
    monkeypatch.chdir(folder)
    names = dict(vars(sys.modules[value.__module__]))
    example = doctest.DocTestParser().get_doctest(value.__doc__, names, name, None, None)
    with np.printoptions(precision=3, suppress=True):
        failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted
    assert not failed
