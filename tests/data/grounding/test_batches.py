import ast
import dataclasses
import itertools
import json
import shutil

import chex
import numpy as np
import pytest

from tcjax.data.features.files import FeatureSet
from tcjax.data.grounding.batches import batches, bucket_lengths
from tcjax.data.grounding.config import DataConfig
from tcjax.data.grounding.corpus import kept_variants, prepare_corpus
from tcjax.data.grounding.splits import read_splits
from tcjax.data.grounding.variants import content_words, make_variants
from tcjax.errors import InputError
from tcjax.models.words import WordEncoder

ENCODER = WordEncoder(["red", "green", "blue", "white"])  # token column c + 1 matches feature column c


def prepare(root):
    config = DataConfig(root=root, clip_seconds=2, shift=0.5)
    splits = read_splits(config)
    variants = make_variants(sorted({query.sentence for query in splits.train.queries}), 4)
    return prepare_corpus(splits.train, splits.features, variants, ENCODER), config


@pytest.fixture(scope="module")
def prepared(lamp_data):
    return prepare(lamp_data)


@pytest.fixture(scope="module")
def examples(prepared):
    (batch,) = itertools.islice(batches(*prepared, 200, 0, 0), 1)
    return [type(batch)(*fields) for fields in zip(*batch, strict=True)]


def lit_share(example, tokens, span):
    """The share of the span in which the lamp that the tokens name is lit; None if they name none."""
    (colours,) = np.nonzero(tokens[:, 1:].sum(0))
    rows = example.features[int(span[0]) : int(np.ceil(span[1])), colours]
    return (rows > 0.5).mean() if len(colours) == 1 else None


def test_windows_follow_the_shifts_and_stretches(examples):
    assert len({example.clip_mask.sum() for example in examples}) > 5
    assert {int(example.events) for example in examples} >= {2, 3}  # a shift can cut into another event
    for example in examples:
        windows = example.windows[: example.events, 0]
        assert np.all(np.diff(windows[:, 0]) > 0)
        for tokens, window in zip(example.sentences, windows, strict=False):
            middle = window.mean()
            assert lit_share(example, tokens, (middle, middle + 1e-3)) == 1


@pytest.mark.parametrize("crop", [3, 20])
def test_windows_follow_the_crop(prepared, crop):
    corpus, config = prepared
    batch = next(batches(corpus, dataclasses.replace(config, crop=crop), 100, 0, 0))
    assert set(batch.clip_mask.sum(-1)) == {crop}
    assert 1 <= batch.events.min() <= batch.events.mean() < 2
    for example in map(type(batch)._make, zip(*batch, strict=True)):
        for tokens, window in zip(example.sentences, example.windows[: example.events, 0], strict=False):
            assert 0 <= window[0] < window[1] <= crop
            assert lit_share(example, tokens, (window.mean(), window.mean() + 1e-3)) == 1


def test_answers_are_true_to_the_video_and_balanced(examples):
    shares = {True: [], False: []}
    for example in examples:
        asked = zip(example.questions, example.question_spans, example.answers, strict=True)
        for tokens, span, answer in asked:
            if (share := lit_share(example, tokens, span)) is not None:
                shares[bool(answer)].append(share)
    assert np.mean(np.array(shares[True]) >= 0.4) > 0.97
    assert np.mean(np.array(shares[False]) <= 0.35) > 0.85  # "red lamp" can be corrupted into "red red"
    assert 0.35 < len(shares[False]) / (len(shares[True]) + len(shares[False])) < 0.6


def test_a_batch_depends_on_the_seed_and_the_step_alone(prepared):
    def take(seed, start, count):
        return list(itertools.islice(batches(*prepared, 4, seed, start), count))

    stream = take(0, 0, 15)
    chex.assert_trees_all_equal(take(0, 12, 3), stream[12:])
    assert not np.array_equal(take(1, 0, 1)[0].features, stream[0].features)


def test_a_host_reads_only_its_rows_of_the_same_batch(prepared):
    corpus, config = prepared
    read = []
    watched = dataclasses.replace(corpus, clips=lambda index: read.append(index) or corpus.clips(index))
    whole = next(batches(corpus, config, 64, 0, 3))
    part = next(batches(watched, config, 64, 0, 3, rows=range(10, 12)))
    chex.assert_trees_all_equal(part, type(whole)(*(field[10:12] for field in whole)))
    assert len(read) == 2


@pytest.mark.slow
def test_worker_processes_give_the_same_batches(prepared, monkeypatch):
    alone = list(itertools.islice(batches(*prepared, 4, 0, 3), 5))
    monkeypatch.setenv("TCJAX_WORKERS", "2")
    chex.assert_trees_all_equal(list(itertools.islice(batches(*prepared, 4, 0, 3), 5)), alone)


def test_each_bucket_is_drawn_in_proportion(prepared):
    corpus, config = prepared
    timelines = [dataclasses.replace(t, clips=200) if i < 6 else t for i, t in enumerate(corpus.timelines)]
    stream = batches(dataclasses.replace(corpus, timelines=timelines), config, 2, 0, 0)
    assert sorted(batch.features.shape[1] for batch in itertools.islice(stream, 8)) == [48] * 6 + [208] * 2


def test_buckets_are_added_only_where_they_pay():
    assert bucket_lengths([75] * 50 + [60], most=3) == [80]
    assert bucket_lengths([30] * 50 + [100] * 10 + [1000], most=2) == [112, 1008]
    assert bucket_lengths([30] * 50 + [100] * 10 + [1000], most=5) == [32, 112, 1008]


def test_odd_spans_are_counted(lamp_data, tmp_path, caplog):
    root = shutil.copytree(lamp_data, tmp_path / "data")
    entries = json.loads((root / "train.json").read_text())
    entries["train0"] |= {
        "timestamps": [[90, 120], [9, 5], [100, 110], [0, 96], [2, 4]],
        "sentences": list("abcda"),
    }
    (root / "train.json").write_text(json.dumps(entries))
    corpus, _ = prepare(root)
    events = {event.sentence: event.windows.tolist() for event in corpus.timelines[0].events}
    assert events == {"a": [[1, 2], [45, 48]], "d": [[0, 48]]}
    for note in (
        "cut to its length for training: 1",
        "empty spans, left out",
        "outside their video, left out",
    ):
        assert note in caplog.text


def test_changed_features_never_meet_stale_records(prepared, lamp_data, tmp_path):
    root = shutil.copytree(lamp_data, tmp_path / "data")
    np.save(root / "features/train0.npy", np.full((48, 6), 7.0))
    assert np.all(prepare(root)[0].clips(0) == 7)
    assert not np.any(prepared[0].clips(0) == 7)


def test_a_copy_of_the_features_adds_no_records(lamp_data, tmp_path, monkeypatch):
    monkeypatch.setenv("TCJAX_CACHE", str(tmp_path / "cache"))
    first, second = (prepare(shutil.copytree(lamp_data, tmp_path / name))[0] for name in "ab")
    np.testing.assert_array_equal(first.clips(3), second.clips(3))
    kinds = [path.name.partition("-")[0] for path in (tmp_path / "cache/records").iterdir() if path.is_dir()]
    assert sorted(kinds) == ["clips", "tokens"]


def test_features_are_read_once_and_a_later_start_reads_none(lamp_data, tmp_path, monkeypatch):
    root, reads, read = shutil.copytree(lamp_data, tmp_path / "data"), [], FeatureSet.read
    splits = read_splits(DataConfig(root=root, clip_seconds=2))
    videos, sentences = list(splits.train.by_video()), sorted({q.sentence for q in splits.train.queries})
    fingerprint = splits.features.fingerprint(videos)
    rows = [splits.features.video(video).features for video in videos]
    monkeypatch.setattr(FeatureSet, "read", lambda self, video: reads.append(video) or read(self, video))
    for _ in range(2):
        corpus = prepare_corpus(splits.train, splits.features, kept_variants(sentences, 4), ENCODER)
        assert sorted(reads) == sorted(videos)
        assert corpus.features_fingerprint == fingerprint
        assert corpus.variants == make_variants(sentences, 4)
        np.testing.assert_array_equal([corpus.clips(index) for index in range(len(videos))], rows)
        np.testing.assert_allclose(corpus.feature_std, np.vstack(rows).std(0), rtol=1e-4)

    np.save(root / "features/train7.npy", np.full((48, 6), np.nan, np.float32))
    with pytest.raises(InputError, match=r"train7.*NaN"):
        prepare(root)


def test_a_header_that_python_fails_to_parse_in_a_thread_is_read_again(lamp_data, monkeypatch):
    faults, parse = [SystemError("AST constructor recursion depth mismatch")], ast.literal_eval

    def racing(text):
        if faults:
            raise faults.pop()
        return parse(text)

    monkeypatch.setattr(ast, "literal_eval", racing)
    assert FeatureSet(lamp_data / "features").read("train0").rows.shape == (48, 6)
    assert not faults


def test_variants_use_only_the_training_words():
    sentences = [
        "Add the salt to the bowl",
        "Add the milk to the pan",
        "Stir the soup with a long wooden spoon",
        "?",
    ]
    variants = make_variants(sentences, 8)
    assert variants == make_variants(sentences, 8)
    assert list(variants.pop("?").texts()) == ["?"]
    for sentence, group in variants.items():
        own = content_words(sentence)
        assert len(set(group.reworded)) > 1
        assert group.corrupted
        assert all(content_words(text) <= own for text in (*group.reworded, *group.parts))
        assert all(len(content_words(text) - own) == 1 for text in group.corrupted)


def test_short_videos_whose_span_is_the_whole_video(tmp_path):
    (tmp_path / "features").mkdir()
    entries = {}
    for name, duration, rows in (("a", 0.4, 1), ("b", 3.1, 2), ("c", 14.0, 7)):
        np.save(tmp_path / "features" / name, np.ones((rows, 6)))
        entries[name] = {"duration": duration, "timestamps": [[0, duration]], "sentences": ["red lamp"]}
    (tmp_path / "train.json").write_text(json.dumps(entries))
    batch = next(batches(*prepare(tmp_path), 300, 0, 0))
    clips = batch.clip_mask.sum(-1)
    assert np.all((batch.windows[:, 0, 0, 1] > 0) & (batch.windows[:, 0, 0, 1] <= clips))
    assert np.all(batch.question_spans[..., 1] <= clips[:, None])
