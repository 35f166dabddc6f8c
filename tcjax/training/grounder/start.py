"""What training starts from: the towers' closed-form fits, and a first guess at the times that are not given.

Both are made once, by the first process and from a bounded sample, and are kept in the run folder.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util
from jaxtyping import Array, Float

from tcjax import ops
from tcjax.data.grounding.corpus import Corpus, Event
from tcjax.data.grounding.example import pad_rows
from tcjax.decoding.candidates import candidate_lengths
from tcjax.errors import InputError
from tcjax.io import files, storage
from tcjax.models.compiling import full_precision, jit_model, padded_length
from tcjax.models.grounder.heads import within
from tcjax.models.grounder.towers import Towers
from tcjax.models.layers.clips import standard_scores
from tcjax.training import hosts
from tcjax.training.grounder.fitting import Fits, sample

_logger = logging.getLogger(__name__)

_FILE, _VERSION = "start.safetensors", 1
_GAMMAS = np.geomspace(8, 0.25, 14)  # soft at first, so that a poor fit moves no span far
_BACKGROUND = 0.3  # its score, from a sentence's mean over the video at 0 to its best clip at 1


class Start(NamedTuple):
    """`guesses` has a window for each sentence of each untimed video, in the corpus's order."""

    fits: Fits
    guesses: Float[np.ndarray, "events 2"]

    def guessed(self, corpus: Corpus) -> Corpus:
        windows = iter(self.guesses)
        untimed = (index for index, timeline in enumerate(corpus.timelines) if not timeline.timed)
        return _with_windows(
            corpus, {i: [next(windows) for _ in corpus.timelines[i].events] for i in untimed}
        )


def kept_start(run: Path, make: Callable[[], Start]) -> Start:
    """The one in the run folder, which is made if there is none. Every process calls this."""

    def write() -> None:
        with storage.storage_errors(file):
            if storage.located(file).is_file():
                return
        fits, guesses = make()
        arrays = traverse_util.flatten_dict({**fits._asdict(), "guesses": guesses}, sep="/")
        with files.replacing(file) as draft:
            contiguous = {name: x.copy() for name, x in arrays.items()}
            draft.write_bytes(safetensors.numpy.save(contiguous, {"version": str(_VERSION)}))

    file = run / _FILE
    hosts.on_first(write)
    local = storage.local_copy(file)
    try:
        with safetensors.safe_open(local, "numpy") as stored:
            files.check_version(stored.metadata() or {}, "version", _VERSION)
        tree = traverse_util.unflatten_dict(safetensors.numpy.load_file(local), sep="/")
        return Start(Fits(tree["whole"], tree["folds"]), tree["guesses"])
    except (safetensors.SafetensorError, KeyError, InputError) as error:
        raise InputError(f"{file}: unreadable ({error}); delete it, and it is made again") from None


def new_start(corpus: Corpus, towers: Towers, fit: Callable[[Corpus], Fits]) -> Start:
    """Untimed videos begin as equal parts. Fitting and soft-DTW then take turns, while γ falls."""
    untimed = [index for index, timeline in enumerate(corpus.timelines) if not timeline.timed]
    sampled = set().union(*sample(len(corpus.timelines), towers.config.folds))
    if untimed:
        _logger.info(
            "Guessing the times in %d videos that have only the order of their sentences", len(untimed)
        )
    place = jit_model(functools.partial(_placed, towers))
    for gamma in _GAMMAS if untimed else ():
        whole, folds = fit(corpus)
        fits = jax.device_put(
            [whole | dict(zip(folds, own, strict=True)) for own in zip(*folds.values(), strict=True)]
        )
        found = {}
        for index in (index for index in untimed if index in sampled or gamma == _GAMMAS[-1]):
            clips, events = corpus.timelines[index].clips, corpus.timelines[index].events
            if len(events) <= clips:
                (features,), (mask,) = pad_rows([corpus.clips(index)], 1, padded_length(clips, 128))
                rows = [corpus.tokens(event.sentence)[:1] for event in events]
                tokens, _ = pad_rows(rows, padded_length(len(events), 32), 2)
                spans = place(fits[index % len(fits)], features, mask, tokens, len(events), gamma)
                found[index] = np.asarray(spans)[: len(events)].clip(0, clips)
        corpus = _with_windows(corpus, found)
    guesses = [event.windows[0] for index in untimed for event in corpus.timelines[index].events]
    return Start(fit(corpus), np.array(guesses, np.float32).reshape(-1, 2))


def _with_windows(corpus: Corpus, windows: dict[int, Any]) -> Corpus:
    timelines = list(corpus.timelines)
    for index, own in windows.items():
        pairs: Iterable[tuple[Event, np.ndarray]] = zip(timelines[index].events, own, strict=True)
        events = [Event(event.sentence, window[None].astype(float)) for event, window in pairs]
        timelines[index] = dataclasses.replace(timelines[index], events=events)
    return dataclasses.replace(corpus, timelines=timelines)


@full_precision()
def _placed(
    towers: Towers,
    fit: dict[str, Any],
    features: Array,
    mask: Array,
    tokens: Array,
    count: Array,
    gamma: Array,
) -> Float[Array, "n 2"]:
    """Spans with each sentence's expected middle and length, under a fit that never saw the video."""
    rngs = {"params": jax.random.key(0)}
    match: Any = towers.apply(
        {"constants": fit}, features, mask, tokens.astype("f"), rngs=rngs, mutable="params"
    )[0]
    scores = standard_scores(match.relevance.T, mask).T
    lengths, sizes = candidate_lengths(len(mask)), jnp.stack([count, mask.sum()])

    def cost(gains: Float[Array, "n t"]) -> Float[Array, ""]:
        return ops.soft_dtw_spans(-within(gains), lengths, gamma=gamma, lengths=sizes)

    coverage = -jax.grad(cost)(scores - _BACKGROUND * scores.max(-1, keepdims=True))
    length = coverage.sum(-1).clip(1)
    middle = coverage @ jnp.arange(0.5, len(mask)) / length
    return jnp.stack([middle - length / 2, middle + length / 2], axis=-1)
