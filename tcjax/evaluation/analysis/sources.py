"""Where answers and attention come from: what any source provides, and a model that is at hand."""

import functools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tcjax.data.annotations import Query
from tcjax.errors import InputError
from tcjax.evaluation import asking
from tcjax.evaluation.prediction import Prediction
from tcjax.evaluation.running import Evaluation
from tcjax.io.fields import at, quote
from tcjax.timeline import Attention, AttentiveModel, OrderQuestion, Video

_ROUNDING = 0.02  # how far a row of bfloat16 weights may add up past 1


class Source(Protocol):
    """One model's answers and attention. Each call is about one video, and answers in the order asked."""

    def predictions(self, video: str, queries: Sequence[Query]) -> Sequence[Prediction | None]: ...

    def attention(self, video: str, sentences: Sequence[str]) -> Sequence[Attention | None]: ...

    def shifted_attention(self, query: Query) -> Attention | None:
        """On the video in which the query's event has moved."""
        ...

    def order_attention(
        self, video: str, questions: Sequence[OrderQuestion]
    ) -> Sequence[Sequence[Attention]]:
        """That of each question's two events, or nothing."""
        ...


class ModelSource:
    """Asks a model. Unlike CON's protocol, it also probes the queries that the model did not find."""

    def __init__(self, model: Any, evaluation: Evaluation, *, order: bool, redirects: bool) -> None:
        """`evaluation` supplies the videos, as the scorer would show them."""
        needed = {"attend": "", "ground": ""}
        needed |= dict.fromkeys(("verify", "attend_order") if order else (), "--no-order")
        needed |= {"ground_redirected": "--no-intervention"} if redirects else {}
        lacking = {method: flag for method, flag in needed.items() if not hasattr(model, method)}
        if "" in lacking.values():
            raise InputError(
                f"this model shows no attention: it lacks {', '.join(lacking)}. Analyze a trained run, a "
                "Video-LLM or another tcjax.timeline.AttentiveModel, or pass arrays with --attention"
            )
        if lacking:
            flags = " ".join(dict.fromkeys(lacking.values()))
            raise InputError(f"this model lacks {', '.join(lacking)}; {flags} leaves out what needs that")
        self.model: AttentiveModel = model
        self.video = functools.lru_cache(1)(evaluation.video)  # models may cache their work by the object
        self._order, self._durations = order, evaluation.annotations.durations

    def shifted(self, query: Query) -> Video:
        return asking.shifted(self.model, self.video(query.video), query, self._durations.get(query.video))

    def predictions(self, video: str, queries: Sequence[Query]) -> list[Prediction]:
        shown, duration = self.video(video), self._durations.get(video)
        return asking.ask(self.model, shown, queries, duration, order=self._order, threshold=0, checks=False)

    def attention(self, video: str, sentences: Sequence[str]) -> list[Attention]:
        return attend(self.model, self.video(video), sentences)

    def shifted_attention(self, query: Query) -> Attention:
        return attend(self.model, self.shifted(query), [query.sentence])[0]

    def order_attention(self, video: str, questions: Sequence[OrderQuestion]) -> list[list[Attention]]:
        if not self._order:
            return [[] for _ in questions]
        pairs = self.model.attend_order(self.video(video), questions)
        with at(f"video {quote(video)}: the model's `attend_order`"):
            if not isinstance(pairs, Sequence) or len(pairs) != len(questions):
                raise InputError(f"expected a list of {len(questions)} pairs, found {quote(pairs)}")
            for pair in filter(None, pairs):
                asking.check_results(pair, Attention, 2)
            return [[checked_attention(event.weights, event.times) for event in pair] for pair in pairs]


def attend(model: AttentiveModel, video: Video, sentences: Sequence[str]) -> list[Attention]:
    results = model.attend(video, sentences)
    with at(f"video {quote(video.id)}: the model's `attend`"):
        asking.check_results(results, Attention, len(sentences))
        return [checked_attention(result.weights, result.times) for result in results]


def checked_attention(weights: Any, times: Any) -> Attention:
    """The two arrays in plain floats, once they are seen to be what `Attention` promises."""
    try:
        weights, times = np.asarray(weights, np.float32), np.asarray(times, np.float64)
    except (TypeError, ValueError, RuntimeError):
        raise InputError("expected the weights and the times as NumPy arrays of numbers") from None
    if weights.ndim != 4 or not weights.size:
        raise InputError(f"expected weights of shape (layers, heads, tokens, times), found {weights.shape}")
    if times.shape != (expected := (weights.shape[-1], 2)):
        raise InputError(
            f"expected times of shape {expected}, a start and an end for each, found {times.shape}"
        )
    if not (np.isfinite(times).all() and (np.diff(times) >= 0).all() and (np.diff(times[:, 0]) >= 0).all()):
        raise InputError("expected the times to be finite and in order, with each start before its end")
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise InputError("the weights hold NaN, infinity or a negative number; take them after the softmax")
    if (total := weights.sum(-1).max()) > 1 + _ROUNDING:
        raise InputError(f"a token's weights add up to {total:.3g}, and attention adds up to at most 1")
    return Attention(weights, times)
