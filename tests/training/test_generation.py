import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from tcjax.cli import main
from tcjax.data.prompt_timeline import parse_timeline
from tcjax.data.synthetic import clips as shapes_clips
from tcjax.loading.generators import load_generator
from tcjax.media.video_files import probe
from tcjax.models.generation.pixels import word_tokenizer
from tcjax.training import hosts
from tcjax.training.generation.task import batches
from tcjax.training.recipe import read_recipe

_FLAGS = (
    "--model.frames 6 --model.size 8 --model.patch 8 --model.width 16 --model.mlp-width 16 --model.layers 1"
)
_FLAGS += " --train.steps 100 --train.batch-size 8 --train.log-every 10 --train.learning-rate 1e-2"
_TIMELINE = {"prompts": ["A red square.", "A blue zeppelin."]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "generation"
    assert main(["train", "generation", "--out", str(out), *_FLAGS.split()]) == 0
    return out


def test_a_batch_depends_only_on_the_seed_the_step_and_the_row(monkeypatch):
    recipe, tokenizer = read_recipe(Path("generation")), word_tokenizer(shapes_clips.WORDS)
    from_start = batches(recipe, tokenizer, 0)
    first, second = next(from_start), next(from_start)
    assert not np.array_equal(first.pixels, second.pixels)
    monkeypatch.setattr(hosts, "my_rows", lambda size, mesh: range(3, 6))
    for part, whole in zip(next(batches(recipe, tokenizer, 1)), second, strict=True):
        np.testing.assert_array_equal(part, whole[3:6])


def test_the_loss_falls(run):
    losses = [json.loads(line)["loss"] for line in (run / "log.jsonl").read_text().splitlines()]
    assert losses[-1] < 0.8 * losses[0]


def test_the_run_generates_and_says_which_words_it_lacks(run, tmp_path, capsys):
    (tmp_path / "timeline.json").write_text(json.dumps(_TIMELINE))
    assert (
        main(
            ["generate", str(tmp_path / "timeline.json"), "--run", str(run), "--out", str(tmp_path / "a.mp4")]
        )
        == 0
    )
    assert "does not know 'zeppelin'" in capsys.readouterr().err
    assert probe(tmp_path / "a.mp4").duration == pytest.approx(1.5)


def test_the_seed_and_the_routing_decide_the_video(run):
    generator = load_generator(run)

    def latents(seed, **changes):
        plan = generator.plan(parse_timeline(_TIMELINE), **changes)
        return generator.sample([plan], generator.noise(plan, seed))

    np.testing.assert_array_equal(latents(1), latents(1))
    assert np.abs(latents(1) - latents(2)).max() > 1e-4
    assert np.abs(latents(1) - latents(1, routed=False)).max() > 1e-4
    np.testing.assert_allclose(latents(1, sigma=1e6), latents(1, routed=False), atol=1e-5)


def test_the_benchmark_scores_what_the_frames_show():
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/accuracy/prompt_timeline.py"))
    rng, times = np.random.default_rng(0), np.arange(0.5, 16) / 4
    timelines, scheduled = zip(
        *(benchmark["random_timeline"](rng, times, 4.0) for _ in range(4)), strict=True
    )
    for timeline, events in zip(timelines, scheduled, strict=True):
        for text, (start, end) in timeline.prompts:
            assert {shapes_clips.sentence(event) for event in events[(start < times) & (times < end)]} == {
                text
            }

    scheduled, still = np.array(scheduled), np.full((4, 2, 2), 0.5)
    late = np.hstack([scheduled[:, :1], scheduled[:, :-1]])  # so two of the 16 frames are wrong
    on_time, behind = (
        benchmark["score"](shapes_clips.render(x, still, 16), scheduled) for x in (scheduled, late)
    )
    assert (on_time["on_schedule"], on_time["jump"]) == (100, 0)
    assert (behind["on_schedule"], behind["beside_transitions"]) == (87.5, 50)
