"""Answers about a video from SigLIP alone, which compares single frames with sentences."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from tcjax.data.features.encoder_names import same_encoder
from tcjax.decoding.seconds import aligned, row_edges
from tcjax.decoding.steps import listed_presence, rows_of, spans_by_gains
from tcjax.models.answering import checked_rows, sigmoid, verdicts
from tcjax.models.zero_shot.evidence import Frames, step_gains
from tcjax.models.zero_shot.scenes import ranked_spans, scene_edges
from tcjax.models.zero_shot.text_directions import TextDirections
from tcjax.pretrained.siglip_encoder import FIRST_SIGLIP, SiglipEncoder
from tcjax.timeline import Grounding, Moment, Question, Span, Verdict, Video
from tcjax.timeline.occurrences import ground_time_words

_MOMENTS = 10
_SUMMARY_SECONDS = 2.0
_GAP_COST, _SIMILARITY_WEIGHT = 8.5, 0.5
_SLACK_SECONDS, _SLACK_SHARE = 0.5, 0.15  # at each end of a span to verify, which is seldom exact


class ZeroShot:
    """Grounds, verifies and aligns sentences in a video's SigLIP features.

    A score is the probability that the sentence happens there. Sentences affect each other only as steps.
    """

    def __init__(self, encoder: SiglipEncoder) -> None:
        self._encoder, self._directions = encoder, TextDirections(encoder)

    @property
    def fingerprint(self) -> str:
        return self._encoder.name

    def check_sentences(self, sentences: Sequence[str]) -> None:
        self._encoder.tokenize(sentences)

    def ground(self, video: Video, sentences: Sequence[str]) -> list[Grounding]:
        """Disjoint spans for each sentence, best first: all that are present, and others up to ten.

        A sentence with time words, such as "fireworks after the rocket", is answered from its parts.
        """
        if isinstance(sentences, str):
            raise TypeError("pass a list of sentences, not one string")
        literally, scenes = functools.partial(self.ground_literally, video), lambda: self.scenes(video)
        return ground_time_words(sentences, literally, scenes)

    def ground_literally(self, video: Video, sentences: Sequence[str]) -> list[Grounding]:
        """As `ground`, with time words left to the encoder, which all but ignores them."""
        frames, edges, groundings = self._frames(video), row_edges(video).tolist(), []
        for evidence in map(frames.evidence, self.directions(video.encoder)(sentences)):
            moments = [
                Moment(edges[start], edges[end], float(sigmoid(odds)))
                for start, end, odds in ranked_spans(frames, evidence, _MOMENTS)
            ]
            relevance = sigmoid(frames.log_odds(evidence.mean))
            groundings.append(Grounding(moments, relevance, probability=moments[0].score))
        return groundings

    def scenes(self, video: Video) -> list[Span]:
        """The stretches between cuts to something different."""
        edges = row_edges(video)[scene_edges(self._frames(video))].tolist()
        return list(itertools.starmap(Span, itertools.pairwise(edges)))

    def summary(self, video: Video) -> tuple[Float[np.ndarray, "fewer width"], float]:
        """What a library's index keeps: rows, and their `Frames.diversity`.

        They are the distinct rows if those are few enough, and otherwise the mean of every two seconds.
        """
        frames = self._frames(video)
        firsts = np.arange(0, len(frames.rows), max(1, round(_SUMMARY_SECONDS / video.row_seconds)))
        distinct = np.append(0, np.flatnonzero(frames.changes > 1e-5))
        firsts = distinct if len(distinct) <= len(firsts) + 1 else firsts
        sums = np.add.reduceat(frames.rows, firsts)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-12), frames.diversity

    def directions(self, made_by: str | None) -> TextDirections:
        """Features that record the first SigLIP are read with its own text tower."""
        if same_encoder(made_by, FIRST_SIGLIP) and not same_encoder(made_by, self._encoder.name):
            return self._first_directions
        return self._directions

    @functools.cached_property
    def _first_directions(self) -> TextDirections:
        return TextDirections(SiglipEncoder(FIRST_SIGLIP.partition("@")[0]))

    def verify(self, video: Video, questions: Sequence[Question]) -> list[Verdict]:
        """A sentence happens within a span if it is present in that part of the video, taken alone."""
        return verdicts(video, questions, self._happens, self.ground)

    def align(self, video: Video, steps: Sequence[str]) -> list[Grounding]:
        """One span for each step, in order, with background between them. A skipped step is not `present`."""
        frames, directions = self._frames(video), self.directions(video.encoder)(steps)
        if not len(directions):
            return []
        means, peaks, gains = np.empty((3, len(steps), len(frames.rows)), np.float32)
        for step, evidence in enumerate(map(frames.evidence, directions)):
            means[step], peaks[step], gains[step] = evidence.mean, evidence.peak, step_gains(evidence)
        rate = min(2 * video.row_seconds, 1)  # frames closer than half a second add nothing new

        def place() -> tuple[np.ndarray, np.ndarray]:
            """The spans, and the log-odds of each step within its own."""
            spans = spans_by_gains(rate * gains, frames.log_odds(peaks.max(1)), _GAP_COST)
            within = [
                peak[rows].max(initial=-np.inf) for peak, rows in zip(peaks, rows_of(spans), strict=True)
            ]
            return spans, frames.log_odds(np.array(within))

        # A first pass by the words alone finds each step's frames, and a second favours similar ones.
        spans, odds = place()
        for step, rows in enumerate(rows_of(spans)):
            if gains[step, rows].sum() > 0:
                seed = rows.start + int(peaks[step, rows].argmax())
                gains[step] += _SIMILARITY_WEIGHT * frames.gains(means[step], seed)
        spans, odds = place()
        relevance = [sigmoid(frames.log_odds(mean)).astype(np.float32) for mean in means]
        return aligned(video, spans, sigmoid(odds), relevance, listed_presence(odds))

    def _happens(self, video: Video, texts: Sequence[str], spans: Sequence[Span]) -> list[float]:
        rows, chances = checked_rows(video, self._encoder.width), []
        middles = np.convolve(row_edges(video), [0.5, 0.5], mode="valid")
        for direction, (start, end) in zip(self.directions(video.encoder)(texts), spans, strict=True):
            slack = min(_SLACK_SECONDS, _SLACK_SHARE * (end - start))
            within = (middles >= start + slack * (start > 0)) & (
                middles <= end - slack * (end < video.duration)
            )
            within[np.abs(middles - (start + end) / 2).argmin()] = True
            frames = Frames(rows[within], video.row_seconds)
            chances.append(float(sigmoid(frames.log_odds(frames.evidence(direction).peak.max()))))
        return chances

    def _frames(self, video: Video) -> Frames:
        return Frames(checked_rows(video, self._encoder.width), video.row_seconds)
