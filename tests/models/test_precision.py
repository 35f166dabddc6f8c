"""An accelerator's rounding, on a CPU: products that do not ask for full precision get bfloat16 inputs."""

import contextlib
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import tcjax
from tcjax.timeline import EventQuestion, Span
from tcjax.training.recipe import overridden, read_recipe
from tcjax.training.run import Run

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def as_on_a_tpu():
    """Gives the list of products so far, with True for each that was rounded."""
    rounded, bind = [], jax.lax.dot_general_p.bind

    def product(*inputs, precision, **options):
        rounded.append(precision is None or jax.lax.Precision.DEFAULT in precision)
        inputs = [jax.lax.reduce_precision(x, 8, 7) for x in inputs] if rounded[-1] else inputs
        return bind(*inputs, precision=precision, **options)

    jax.clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax.lax.dot_general_p, "bind", product)
        assert jax.jit(lambda x: x @ x)(np.float32([1.001])) == 1
        rounded.clear()
        yield rounded
    jax.clear_caches()


@pytest.mark.parametrize("trained", ["grounder_0449842_own.tar.xz", "run_v1"])
def test_answers_do_not_move(trained, lamp_features, tmp_path):
    if (run := Path(__file__).parents[1] / "stored" / trained).is_file():
        shutil.unpack_archive(run, run := tmp_path, filter="data")
    video = tcjax.Video("v", 1000, lamp_features(500, {"red": (610, 632), "blue": (900, 916)}))
    sentences = ["the red lamp", "the blue lamp"]

    def answers():
        model = tcjax.load(run)
        found, verdicts = (
            model.ground(video, sentences),
            model.verify(video, [EventQuestion(sentences[0], Span(600, 640))]),
        )
        scores = [*(each.moments[0].score for each in found), verdicts[0].probability]
        return [each.moments[0].span for each in found], scores

    spans, scores = answers()
    with as_on_a_tpu() as rounded:
        moved_spans, moved_scores = answers()
    assert len(rounded) > 20
    assert not any(rounded)
    np.testing.assert_allclose(moved_spans, spans, atol=0.5 * video.row_seconds)
    np.testing.assert_allclose(moved_scores, scores, atol=0.005)


def test_training_rounds_only_the_blocks_and_its_loss_barely_moves(open_run, lamp_data, tmp_path):
    task = overridden(read_recipe(lamp_data / "open.toml"), {"data.root": str(lamp_data)}).prepare(tmp_path)
    given = Run.open(open_run).variables | task.frozen, next(task.batches(0)), jax.random.key(0)
    _, terms = jax.jit(task.loss)(*given)
    with as_on_a_tpu() as rounded:
        _, moved = jax.jit(task.loss)(*given)
    assert 0 < sum(rounded) < len(rounded)
    for name in terms:
        assert float(moved[name]) == pytest.approx(float(terms[name]), abs=0.005, rel=0.005), name
