"""Training from Python, as the manual has it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tcjax.errors import InputError
from tcjax.training.launch import dry_run, train
from tcjax.training.logs import read_log

ROOT = Path(__file__).parents[2]


def python(program, folder, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"} | environment
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_manuals_own_model_learns_sharded_and_resumes(tmp_path):
    page = (ROOT / "docs/guides/training.md").read_text()
    (code,) = (code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "Task(" in code)
    shown = """
kernel = state.variables["params"]["layers_0"]["kernel"]
print(int(state.step), kernel.addressable_data(0).shape, variables["params"]["layers_0"]["kernel"].shape)
"""
    assert python(code + shown, tmp_path, JAX_NUM_CPU_DEVICES="4") == "200 (16, 16) (16, 64)\n"
    log = read_log(tmp_path / "runs/own")
    assert log[-1]["validation/accuracy"] > 0.95

    assert python(code.replace("steps=200", "steps=250") + shown, tmp_path) == "250 (16, 64) (16, 64)\n"
    assert read_log(tmp_path / "runs/own")[: len(log)] == log


@pytest.mark.slow
def test_a_recipe_trains_by_its_name_with_other_settings(lamp_data, tmp_path):
    settings = {"data.root": lamp_data, "model.text_encoder": "words", "train.steps": 3}
    run = train("tcp", tmp_path / "run", settings)
    assert read_log(run.path)[-1]["step"] == run.recipe.train.steps == 3
    assert train("tcp", str(tmp_path / "run"), settings).fingerprint == run.fingerprint
    with pytest.raises(InputError, match="cannot resume: seed was 0 and is now 1"):
        train("tcp", tmp_path / "run", settings | {"seed": 1})


@pytest.mark.slow
def test_the_accelerator_benchmark_trains_the_grounder_without_the_data_stack(tmp_path):
    program = """
import sys
sys.modules.update(dict.fromkeys(["array_record", "av", "grain", "tensorflow_datasets", "tyro"]))
from benchmarks.accelerator import main
sys.exit(main(["training", "--rehearse"]))
"""
    assert "passed  training" in python(program, tmp_path)


@pytest.mark.parametrize("machine", ["v100:8", "h100:0", "h100:", "8", ""])
def test_an_unknown_machine_is_refused(machine):
    with pytest.raises(InputError, match="h100 or a100 with a count"):
        dry_run("generation", machine)
