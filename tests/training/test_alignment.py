import itertools
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tcjax
from tcjax.cli import main
from tcjax.timeline import EventQuestion, Span, iou
from tcjax.training.alignment import objective
from tcjax.training.alignment.objective import AlignmentLossConfig
from tcjax.training.recipe import read_recipe

RECIPE = """
task = "alignment"
data = {{ root = "{root}", clip_seconds = 2.0 }}
model = {{ text_encoder = "words", width = 8, segments = 12, feature_noise = 0.2 }}
loss = {{ info_nce = 1.0 }}
train = {{ steps = 80, learning_rate = 1e-2 }}
"""


def rewritten(lamp_data, root, change):
    """The recipe for a copy of the lamps in which `change` has been applied to each video's entry."""
    shutil.copytree(lamp_data, root)
    for file in root.glob("*.json"):
        file.write_text(json.dumps({name: change(e) for name, e in json.loads(file.read_text()).items()}))
    (root / "recipe.toml").write_text(RECIPE.format(root=root))
    return root / "recipe.toml"


def untimed(entry):
    return {"sentences": entry["sentences"]}


@pytest.fixture(scope="module")
def run(lamp_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alignment")
    recipe = rewritten(lamp_data, folder / "data", untimed)
    assert main(["train", str(recipe), "--out", str(folder / "run")]) == 0
    return folder / "run"


def test_batches_depend_on_the_order_of_the_sentences_and_not_on_their_times(lamp_data, tmp_path):
    def batches(name, change, start=0):
        task = read_recipe(rewritten(lamp_data, tmp_path / name, change)).prepare(tmp_path / name / "run")
        return list(itertools.islice(task.batches(start), 5 - start))

    def retimed(entry):
        return {"sentences": entry["sentences"][::-1], "timestamps": [[90, 91], [1, 95], [0, 2]]}

    original = batches("original", dict)
    np.testing.assert_equal(batches("retimed", retimed), original)
    np.testing.assert_equal(batches("untimed", untimed, start=2), original[2:])
    backwards = batches("backwards", lambda entry: entry | {"timestamps": entry["timestamps"][::-1]})
    np.testing.assert_equal(backwards[0].ids, original[0].ids[:, ::-1])
    assert (backwards[0].ids != original[0].ids).any()


def test_a_run_without_any_time_label_finds_verifies_and_aligns(run, lamp_features):
    model, lamps = tcjax.load(run), {"red": (6, 26), "white": (40, 56), "blue": (70, 90)}
    video, steps = tcjax.Video("lamps", 96, lamp_features(48, lamps)), [f"the {c} lamp" for c in lamps]
    found, aligned = model.ground(video, steps), model.align(video, steps)
    for grounding, step, (start, end) in zip(found, aligned, lamps.values(), strict=True):
        assert iou(grounding.moments[0].span, (start, end)) > 0.5
        assert step.moments[0].start < (start + end) / 2 < step.moments[0].end
    assert (aligned[0].moments[0].start, aligned[-1].moments[0].end) == pytest.approx((0, 96))
    questions = [EventQuestion("the blue lamp", span) for span in (Span(70, 90), Span(6, 26))]
    assert [verdict.yes for verdict in model.verify(video, questions)] == [True, False]
    np.testing.assert_equal(model.relevance(video, steps[1:2])[0], found[1].relevance)
    assert model.ground(video, []) == model.align(video, []) == model.verify(video, []) == []


def test_a_video_of_one_row_has_room_for_every_step(run):
    model, video = tcjax.load(run), tcjax.Video("short", 0.4, np.ones((1, 6)), clip_seconds=2.0)
    assert model.ground(video, ["the red lamp"])[0].moments[0].span == (0, 0.4)
    spans = np.array([step.moments[0].span for step in model.align(video, ["red", "blue", "green"])])
    assert (spans[:, 0] < spans[:, 1]).all()
    assert spans.max() == pytest.approx(0.4)


def test_retrieval_and_the_log_need_no_times_either(run, tmp_path):
    assert main(["eval", "--run", str(run), "--tasks", "retrieval", "--json", str(tmp_path / "s.json")]) == 0
    result = json.loads((tmp_path / "s.json").read_text())
    assert (result["videos"], result["retrieval"]["r@1"]) == (4, 100)
    last = json.loads((run / "log.jsonl").read_text().splitlines()[-1])
    assert last["validation/reciprocal_rank"] == 100
    assert last["active/soft_dtw"] == last["active/info_nce"] == 1
    assert last["diagnostic/clip_cosine"] < 0.5


@pytest.mark.parametrize(
    ("kept", "flags", "message"),
    [
        (1, ["--loss.info-nce", "0"], "train.json: no video has 2 sentences"),
        (2, ["--loss.info-nce", "0", "--loss.soft-dtw", "0"], "train.json: no video has 3 sentences"),
    ],
)
def test_a_loss_that_cannot_be_active_is_refused(lamp_data, tmp_path, capsys, kept, flags, message):
    recipe = rewritten(lamp_data, tmp_path / "data", lambda entry: {"sentences": entry["sentences"][:kept]})
    assert main(["train", str(recipe), "--out", str(tmp_path / "run"), *flags]) == 2
    assert message in capsys.readouterr().err


def test_some_term_must_be_on():
    with pytest.raises(tcjax.InputError, match="nothing to train on"):
        AlignmentLossConfig(soft_dtw=0, bridge=0)


def test_soft_dtw_prefers_a_collapse_and_the_bridge_resists_it():
    @jax.jit
    def terms(points):
        config, counts, key = AlignmentLossConfig(own_negatives=0), jnp.array([6, 5, 1]), jax.random.key(0)
        real = np.arange(6) < counts[:, None]
        padded = jnp.where(real[..., None], points, 7.0)
        bridge = objective._bridges(config, padded, padded, counts, key)
        return (
            objective._soft_dtw(config, points, padded, counts),
            bridge,
            objective.cosines(points, padded, real),
        )

    arcs = np.zeros((3, 6, 3, 2), np.float32)  # each video turns through a plane of its own
    arcs[range(3), :, range(3)] = np.stack([np.cos(0.3 * np.arange(6)), np.sin(0.3 * np.arange(6))], axis=-1)
    (spread_cost, active), spread_bridge, spread = terms(arcs.reshape(3, 6, 6))
    (collapsed_cost, _), collapsed_bridge, collapsed = terms(np.full((3, 6, 6), 6**-0.5, np.float32))
    assert collapsed_cost < spread_cost
    assert active == pytest.approx(2 / 3)
    assert spread_bridge == (0, 0)
    assert collapsed_bridge == pytest.approx((2 * 0.2, 1))
    assert list(collapsed.values()) == pytest.approx([1, 1, 1], abs=1e-5)
    assert spread["clip_cosine"] < 0.3 < 0.7 < spread["clip_cosine_in_video"]
