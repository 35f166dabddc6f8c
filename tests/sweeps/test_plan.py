import re
from pathlib import Path

import pytest

from tcjax.errors import InputError
from tcjax.sweeps.plan import SHIPPED, read_sweep
from tcjax.training.recipe import read_recipe

ARM = "[arms.a]\n"


@pytest.fixture
def read(tmp_path):
    def read(text, recipe="recipe = 'cooking'\n"):
        (tmp_path / "mine.toml").write_text(recipe + text)
        return read_sweep(tmp_path / "mine.toml")

    return read


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.toml")), ids=lambda path: path.stem)
def test_shipped_sweeps_load_by_name_and_have_distinct_arms(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arms = read_sweep(Path(path.stem)).arms()
    assert read_sweep(Path("configs/sweeps", path.name)).arms() == arms
    assert len(set(arms.values())) == len(arms) > 1
    assert re.search(rf"tcjax sweep (configs/sweeps/)?{path.stem}\b", path.read_text())


def test_the_grounder_sweeps_share_their_references():
    methods = read_sweep(Path("methods")).arms()
    assert methods["no-tcas"] == read_recipe(Path("cooking"))
    shared = {"gamma": "both", "eta": "both", "top_heads": "base", "threshold": "base"}
    for name, arm in (shared | {"additions": "no-tcas"}).items():
        sweep = read_sweep(Path(name))
        assert sweep.arms()[sweep.reference_arm()] == methods[arm]


def test_a_grid_makes_an_arm_for_each_combination(read):
    sweep = read("[settings]\ntrain.learning-rate = 1\n[grid]\nloss.gamma = [0.1, 1]\nmodel.routing = [true]")
    arms = sweep.arms()
    assert list(arms) == ["gamma=0.1,routing=true", "gamma=1,routing=true"]
    assert [(arm.loss.gamma, arm.train.learning_rate) for arm in arms.values()] == [(0.1, 1), (1, 1)]
    assert arms["gamma=1,routing=true"].data == read_recipe(Path("cooking")).data


def test_the_reference_is_named_or_unchanged_or_first(read):
    arms = "[arms.a]\ntrain.steps = 7\n[arms.b]\n"
    assert read(arms).reference_arm() == "b"
    assert read("reference = 'a'\n" + arms).reference_arm() == "a"
    assert read(arms + "train.steps = 8").reference_arm() == "a"


def test_a_recipe_file_is_found_beside_the_sweep(read, tmp_path):
    (tmp_path / "base.toml").write_text("[train]\nsteps = 7")
    assert read(ARM, "recipe = 'base.toml'\n").base.train.steps == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there are no arms"),
        ("version = 2\n" + ARM, "'version' is 2"),
        ("[arm.a]", "no key 'arm'"),
        ("arms = {a = 3}", "'arms': 'a': expected an object"),
        (ARM + "loss.gama = 1", "arm 'a': there is no setting 'loss.gama'; did you mean loss.gamma?"),
        (ARM + "loss.gamma.x = 1", "arm 'a': loss.gamma must be a number"),
        (ARM + "seed = 1", "list them in 'seeds'"),
        ("[settings]\ntrain.steps = 0\n" + ARM, "'settings': train.steps must be at least 1"),
        ("[grid]\nloss.gamma = 0.1", "'grid': 'loss.gamma': expected a list"),
        ("[grid]\nloss.gamma = [1, 0]", "arm 'gamma=0': loss.gamma must be at least"),
        ("[grid]\nloss.gamma = [1]\n[arms.'gamma=1']", "'gamma=1' appears 2 times"),
        ("[arms.'../a']", "cannot name an arm's folder"),
        ("reference = 'b'\n" + ARM, "'reference': expected one of 'a', found 'b'"),
        ("seeds = [1, 1]\n" + ARM, "'seeds': '1' appears 2 times"),
        ("seeds = []\n" + ARM, "'seeds': the list is empty"),
        ("tasks = ['groundin']\n" + ARM, "expected one of 'grounding'"),
        ("columns = {A = 1}\n" + ARM, "'columns': 'A': expected text"),
    ],
)
def test_errors_name_the_file_and_the_place(read, text, message):
    with pytest.raises(InputError, match=rf"mine\.toml: .*{re.escape(message)}"):
        read(text)
