import re
from pathlib import Path

import pytest

from tcjax.errors import InputError
from tcjax.training.recipe import SHIPPED, from_plain, read_recipe, to_plain


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.toml")), ids=lambda path: path.stem)
def test_shipped_recipes_load_by_name_and_survive_storage(path):
    recipe = read_recipe(Path(path.stem))
    assert from_plain(to_plain(recipe)) == recipe
    assert f"configs/{path.name}" in path.read_text()  # each opens with its command


@pytest.mark.parametrize("values", [{}, {"version": 1}, {"version": 1, "task": "grounding"}])
def test_version_1_meant_the_closed_set_grounder(values):
    assert to_plain(from_plain(values)) == to_plain(from_plain({"version": 2, "task": "closed_set"}))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_values_take_their_types(tmp_path, encoding):
    text = "[train]\nlearning-rate = 1e-4\nweight_decay = 0\n[data]\nfeatures = 'clip'\nroot = 'é'"
    (tmp_path / "mine.toml").write_text(text, encoding)
    recipe = read_recipe(tmp_path / "mine.toml")
    assert (recipe.train.learning_rate, repr(recipe.train.weight_decay)) == (1e-4, "0.0")
    assert (recipe.data.features, recipe.data.root) == ((Path("clip"),), Path("é"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[train]\nstep = 5", "no setting 'train.step'; did you mean train.steps?"),
        ("[train]\nsteps = 5.5", "train.steps must be a whole number, not 5.5"),
        ("[train]\nsteps = true", "train.steps must be a whole number, not True"),
        ("[train]\nlearning_rate = nan", "train.learning_rate must be at least"),
        ("[model]\ndtype = 'half'", "model.dtype must be 'float32' or 'bfloat16'"),
        ("[model]\nheads = 5", "multiples of heads"),
        ("[data]\nshift = 2", "data.shift must be from 0 to 1, not 2.0"),
        ("model = 3", "model must be a section"),
        ("version = 3", "version 3"),
        ("version = 2", "must name its task: 'open_vocabulary' or 'closed_set'"),
        ("version = 2\ntask = 'grounding'", "not 'grounding'"),
        ("[train\n", "line 1"),
        ("", "the file is empty"),
    ],
)
def test_errors_name_the_file_and_the_setting(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=rf"mine\.toml: .*{re.escape(message)}"):
        read_recipe(tmp_path / "mine.toml")
