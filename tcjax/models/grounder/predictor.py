"""How the grounder answers: it scores every span, and `decoding` chooses among them."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from tcjax.data.grounding.example import Encoder, Rows
from tcjax.decoding.candidates import candidate_lengths
from tcjax.decoding.order import posteriors
from tcjax.decoding.overlap import ranked_spans
from tcjax.decoding.scores import SpanTable
from tcjax.decoding.seconds import aligned, moments
from tcjax.decoding.steps import listed_presence, ordered_spans
from tcjax.models.answering import sigmoid, verdicts
from tcjax.models.compiling import jit_model, padded_length
from tcjax.models.grounder.embedding import Inputs
from tcjax.models.grounder.heads import SpanTerms
from tcjax.models.grounder.model import Grounder
from tcjax.models.grounder.paragraph import REACH, SKIP_COST, Placement
from tcjax.models.predictor import (
    MOMENTS,
    SENTENCES_PER_CALL,
    Call,
    Predictor,
    Results,
    Wanted,
    block,
    each_row,
)
from tcjax.timeline import Grounding, Intervention, Question, Span, Verdict, Video

_MOST_STEPS, _ROWS_PER_CALL = 16, 1 << 17  # a call needs about 3 kB for each row of each step
_KEPT_ROWS = 1 << 24  # over all steps, at 20 bytes each. Beyond it, `align` runs the network again instead
_LEAST_ODDS, _MOST_ODDS = -3.0, 6.0  # of a step's presence, as they add to the cost of leaving it out

_FETCHED = {
    "spans": ("terms", "relevance", "present"),
    "relevance": ("relevance",),
    "attention": ("attention", "words"),
}


class GrounderPredictor(Predictor):
    """Blocks that are routed to the model's own answer show no attention, which would only repeat it."""

    def __init__(self, grounder: Grounder, variables: dict[str, Any], encoder: Encoder) -> None:
        config, width = grounder.config, len(variables["constants"]["towers"]["clip_mean"])
        super().__init__(encoder, width, (config.depth * (1 if config.routes_alone else 2), config.heads))
        self._grounder, self._variables = grounder, variables

    def verify(self, video: Video, questions: Sequence[Question]) -> list[Verdict]:
        """Routes each question to its span."""
        return verdicts(video, questions, self._happens, self.ground)

    def align(self, video: Video, steps: Sequence[str]) -> list[Grounding]:
        """The unrouted blocks propose, soft-DTW places the steps, and the routed blocks look again."""
        if not (tokens := self._encode(steps)):
            return []
        run, rows, skip = self._runner(video), len(np.asarray(video.features)), np.full(len(steps), SKIP_COST)
        segments, coverage = _placement(
            video, lambda start, stop: run(tokens[start:stop], proposals=True), skip
        )

        def refine(start: int, stop: int) -> Results:
            """A step needs its neighbours in the same call, so the calls overlap."""
            near = slice(max(start - REACH, 0), stop + REACH)
            results = run(tokens[near], placed=(segments[near], coverage[near]))
            kept = jax.device_get({name: results[name] for name in (*_FETCHED["spans"], "happens")})
            return jax.tree.map(lambda array: array[start - near.start :], kept)

        found = _by_step(refine, _steps_per_call(rows) - 2 * REACH, rows)
        relevance, odds = np.empty((len(steps), rows), np.float32), np.empty(len(steps))
        for step, results in enumerate(map(found, range(len(steps)))):
            relevance[step], odds[step] = results["relevance"][:rows], results["happens"]
            skip[step] += np.clip(results["present"], _LEAST_ODDS, _MOST_ODDS)
        spans, scores = ordered_spans(lambda step: span_table(video, found(step)), skip)
        return aligned(video, spans, scores, list(relevance), listed_presence(odds))

    def _calls(
        self, video: Video, sentences: Sequence[str], wanted: Wanted, changes: Sequence[Intervention] = ()
    ) -> Iterator[Call]:
        run, tokens = self._runner(video), self._encode(sentences)
        for own in _slices(len(tokens)):
            results = run(tokens[own], changes=changes[own])
            yield video, len(tokens[own]), {name: results[name] for name in _FETCHED[wanted]}

    def _grounding(self, video: Video, results: Results) -> Grounding:
        table = span_table(video, results)
        return Grounding(
            moments(video, *ranked_spans(table, MOMENTS)),
            results["relevance"][: table.rows],
            probability=float(sigmoid(results["present"])),
        )

    def _happens(self, video: Video, texts: Sequence[str], spans: Sequence[Span]) -> list[float]:
        run, tokens, rows = self._runner(video), self._encode(texts), len(np.asarray(video.features))
        asked = (np.reshape(spans, (-1, 2)) / video.row_seconds).clip([0, 0.5], [rows - 0.5, rows])
        asked[:, 1] = np.maximum(asked[:, 1], asked[:, 0] + 0.25)  # an instant is asked of its own row
        calls = (
            (video, len(tokens[own]), {"happens": run(tokens[own], asked=asked[own])["happens"]})
            for own in _slices(len(tokens))
        )
        return [float(sigmoid(results["happens"])) for _, results in each_row(calls)]

    def _runner(self, video: Video) -> Callable[..., Results]:
        """What starts one call about this video. For a paragraph, `placed` has its segments and coverage."""
        features, mask = self._padded(video)
        seen, clips = jax.device_put((features, mask, np.array([0, mask.sum()], np.float32))), len(mask)

        def run(
            tokens: Sequence[Rows],
            asked: Any = (),
            placed: tuple[Sequence[np.ndarray], Sequence[np.ndarray]] = ((), ()),
            changes: Sequence[Intervention] = (),
            proposals: bool = False,
        ) -> Results:
            (segments, coverage), layers = placed, 2 * self._grounder.config.depth
            size = _steps_per_call(clips) if segments or proposals else SENTENCES_PER_CALL
            texts = block(tokens, size, *tokens[0].shape), block(asked, size, 2), np.int32(len(segments))
            placement = Placement._make([block(segments, size, 2), block(coverage, size, clips)])
            redirect = self._redirection(changes, layers, clips) if changes else None
            program = _program(self._grounder, proposals)
            return program(self._variables, Inputs._make([*seen, *texts]), placement, redirect)

        return run


def span_table(video: Video, results: Results) -> SpanTable:
    """One sentence's. It is made anew each time, as those of many steps would not fit in memory."""
    rows = len(np.asarray(video.features))
    return SpanTable(np.asarray(_log_probs(results["terms"], rows))[: len(candidate_lengths(rows)), :rows])


def _placement(
    video: Video, propose: Callable[[int, int], Results], skip: Float[np.ndarray, " steps"]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each step's segment and coverage, as `paragraph.place` gives them for a paragraph of one call."""
    rows, segments, coverage = len(np.asarray(video.features)), [], []
    proposed = _by_step(propose, _steps_per_call(rows), rows)
    for own in posteriors(lambda step: span_table(video, proposed(step)), skip):
        segments.append(own.voters.spans[own.voters.log_weights.argmax()].copy())
        coverage.append(own.coverage.astype(np.float16))
    return segments, coverage


def _steps_per_call(rows: int) -> int:
    """Fewer in a long video, but enough for two steps and their neighbours."""
    return min(max(_ROWS_PER_CALL // padded_length(rows, 1), 2 * REACH + 2), _MOST_STEPS)


def _slices(sentences: int) -> list[slice]:
    return [slice(start, start + SENTENCES_PER_CALL) for start in range(0, sentences, SENTENCES_PER_CALL)]


def _by_step(call: Callable[[int, int], Results], steps: int, rows: int) -> Callable[[int], Results]:
    """A step's results, from a `call` that gives those of a range of `steps`. The latest calls are kept."""

    @functools.lru_cache(max(1, _KEPT_ROWS // (steps * padded_length(rows, 1))))
    def fetched(start: int) -> Results:
        return jax.device_get(call(start, start + steps))

    return lambda step: jax.tree.map(operator.itemgetter(step % steps), fetched(step - step % steps))


@functools.cache
def _program(grounder: Grounder, proposals: bool) -> Any:
    """With `proposals` it returns only those, and the compiler leaves out all that comes after them."""

    def run(variables: dict[str, Any], inputs: Inputs, placement: Placement, redirect: Any) -> Results:
        def edit(layer: int, weights: Float[Array, "n heads k t"]) -> Float[Array, "n heads k t"]:
            share, target = redirect
            aimed = weights.sum(-1, keepdims=True) * target[:, None, None]
            return weights + share[:, layer, :, None, None] * (aimed - weights)

        out: Any = grounder.apply(variables, inputs, placement, edit=edit if redirect else None)
        if proposals:
            return {"terms": out.proposed.terms}
        return {
            "terms": out.found.terms,
            "relevance": jax.nn.sigmoid(out.found.relevance),
            "present": out.present,
            "happens": out.happens,
            "attention": out.attention,
            "words": out.match.token_mask,
        }

    return jit_model(run)


@jax.jit
def _log_probs(terms: SpanTerms, clips: Array) -> Float[Array, "lengths t"]:
    return jax.tree.map(lambda term: term[None], terms).log_probs(clips)[0]
