"""Fits the towers' constants in closed form.

A fit is nearly perfect on its own videos. So there is one to every video, for the finished model, and one
without each fold of them. A training example uses the fit that never saw its video, and so the model
learns how far to trust the towers on new ones.
"""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from tcjax.data.grounding.corpus import Corpus
from tcjax.data.grounding.example import covered, pad_rows
from tcjax.models.compiling import padded_length
from tcjax.models.grounder.config import GrounderConfig
from tcjax.models.grounder.towers import TOPIC_SHRINKAGE, Fit, centred, change

FOLDS = "folds"  # the collection of the fits without each fold

_MOST_VIDEOS = 5000
_CLIP_AXES, _TEXT_AXES = 256, 384
_TOPIC_RIDGE, _LLOYD_STEPS = 0.5, 10

_centred, _change = jax.jit(centred, static_argnums=2), jax.jit(change)


class _Means(NamedTuple):
    clip_mean: Any
    text_mean: Any
    log_length: Any


class _Sums(NamedTuple):
    """Over events, each of which counts once."""

    text_text: Float[np.ndarray, "token_width token_width"]
    text_target: Float[np.ndarray, "token_width targets"]
    text_change: Float[np.ndarray, "token_width features"]
    clip_clip: Float[np.ndarray, "features features"]


class Fits(NamedTuple):
    """`folds` stacks the fits without the videos `fold`, `fold + count`, …"""

    whole: dict[str, Any]
    folds: dict[str, Any]


def without_video(variables: dict[str, Any], video: Any) -> dict[str, Any]:
    """The variables, with the towers that were fitted without the video of this index."""
    own = jax.tree.map(lambda stack: stack[video % len(stack)], variables[FOLDS])
    return {"params": variables["params"], "constants": {"towers": variables["constants"]["towers"] | own}}


def sample(videos: int, folds: int) -> list[range]:
    """The indices in each fold, spread evenly, and bounded in all."""
    return [
        range(fold, videos, folds * math.ceil(videos / _MOST_VIDEOS)) for fold in range(min(folds, videos))
    ]


def fit_towers(corpus: Corpus, config: GrounderConfig, text_width: int, earlier: Fit | None = None) -> Fits:
    """The fit to an even sample of `corpus`, and those without each fold.

    Args:
        text_width: How many of a token's columns, from the first, the text tower reads.
        earlier: Another run's fit. Its means and clip axes are kept, and its sentences count beside these.
    """
    samples = sample(len(corpus.timelines), config.folds)
    events = [
        event for video in sorted(itertools.chain(*samples)) for event in corpus.timelines[video].events
    ]
    texts = np.array([_pooled(corpus, event.sentence, text_width) for event in events])
    means = _Means(corpus.feature_mean, texts.mean(0), np.mean([_log_length(e.windows) for e in events]))
    if earlier:
        means = _Means(earlier.clip_mean, earlier.text_mean, earlier.log_length)
    topics = _topics(
        np.vstack([texts - means.text_mean, *([earlier.topics] if earlier else [])]), config.topics or 0
    )
    folds = [_total(_sums(corpus, video, means, config.centering) for video in own) for own in samples]
    total = _total(folds)
    axes, variances = (
        (earlier.clip_axes, earlier.clip_variances) if earlier else _clip_axes(total, len(events))
    )
    others = [_Sums(*map(np.subtract, total, fold)) for fold in folds] if len(folds) > 1 else [total]
    whole, *without = towers = [_text_tower(sums, np.asarray(axes), earlier) for sums in (total, *others)]
    for tower in towers:
        expected = topics @ tower["text_axes"] / (tower["text_variances"] + _TOPIC_RIDGE) @ tower["moments"]
        tower["topic_clips"] = _unit(expected[:, :-2] / np.sqrt(variances + TOPIC_SHRINKAGE))
    whole |= {**means._asdict(), "topics": topics, "clip_axes": axes, "clip_variances": variances}
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *without)
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), Fits(whole, stacked))


def _pooled(corpus: Corpus, sentence: str, width: int) -> Float[np.ndarray, " token_width"]:
    return corpus.tokens(sentence)[0, :width].astype(np.float64)


def _log_length(windows: Float[np.ndarray, "windows 2"]) -> float:
    return float(np.log(np.diff(windows).clip(0.5)).mean())


def _total(parts: Iterable[_Sums]) -> _Sums:
    return functools.reduce(lambda first, second: _Sums(*map(np.add, first, second)), parts)


def _sums(corpus: Corpus, video: int, means: _Means, centering: float) -> _Sums:
    clips, events = corpus.timelines[video].clips, corpus.timelines[video].events
    rows = (corpus.clips(video) - means.clip_mean).astype(np.float32)
    (padded,), (mask,) = pad_rows([rows], 1, padded_length(clips, 64))
    padded = _centred(padded, mask, centering)
    rows, changes = np.asarray(padded)[:clips], np.asarray(_change(padded, mask))[:clips]
    shares = np.stack([covered(event.windows, clips) for event in events]).astype(np.float32)
    shares /= shares.sum(1, keepdims=True)
    texts = np.stack([_pooled(corpus, e.sentence, len(means.text_mean)) for e in events]) - means.text_mean
    lengths = [_log_length(event.windows) - means.log_length for event in events]
    places = [2 * event.windows.mean() / clips - 1 for event in events]
    targets = np.column_stack([shares @ rows, lengths, places])
    scatter = ((rows.T * shares.sum(0)) @ rows).astype(np.float64)
    return _Sums(texts.T @ texts, texts.T @ targets, texts.T @ (shares @ changes), scatter)


def _clip_axes(sums: _Sums, events: int) -> tuple[Float[np.ndarray, "features d"], Float[np.ndarray, " d"]]:
    """All folds share these, so they must know nothing of the sentences, or each fold's labels would leak."""
    variances, axes = _leading(sums.clip_clip / events, _CLIP_AXES)
    scale = variances.mean() + 1e-20
    return axes / np.sqrt(scale), variances / scale


def _text_tower(sums: _Sums, clip_axes: np.ndarray, earlier: Fit | None) -> dict[str, Any]:
    gram = sums.text_text
    moments = np.hstack([sums.text_target[:, :-2] @ clip_axes, sums.text_target[:, -2:]])
    changes = sums.text_change @ clip_axes
    if earlier:
        changes += earlier.text_axes @ earlier.change_moments
        gram = gram + (earlier.text_axes * earlier.text_variances) @ earlier.text_axes.T
        moments += earlier.text_axes @ earlier.moments
    variances, axes = _leading(gram, _TEXT_AXES)
    projected = {"moments": axes.T @ moments, "change_moments": axes.T @ changes}
    return {"text_axes": axes, "text_variances": variances, **projected}


def _topics(
    texts: Float[np.ndarray, "texts token_width"], count: int
) -> Float[np.ndarray, "count token_width"]:
    """Spherical k-means. There is always a row, as a checkpoint cannot hold an empty array."""
    rng, texts = np.random.default_rng(0), _unit(texts[texts.any(1)])
    centres = rng.permutation(np.unique(texts, axis=0))[:count]
    for _ in range(_LLOYD_STEPS if len(centres) else 0):
        centres = _unit(np.eye(len(centres))[(texts @ centres.T).argmax(1)].T @ texts)
    return np.pad(centres, [(0, max(count, 1) - len(centres)), (0, 0)])


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.linalg.norm(x, axis=-1, keepdims=True).clip(1e-9)


def _leading(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(matrix)
    return values[-count:].clip(0), vectors[:, -count:]
