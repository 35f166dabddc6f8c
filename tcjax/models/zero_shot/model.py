"""Answers about a video from SigLIP alone, which compares single frames with sentences."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from tcjax.data.features.encoder_names import same_encoder
from tcjax.decoding.evidence import placed_steps, ranked_occurrences
from tcjax.decoding.seconds import aligned, in_seconds, moments, row_edges
from tcjax.models.answering import checked_rows, sigmoid, verdicts
from tcjax.models.zero_shot import joining, weights
from tcjax.models.zero_shot.frames import Frames
from tcjax.models.zero_shot.speech import Speech
from tcjax.models.zero_shot.text_directions import TextDirections
from tcjax.pretrained.siglip_encoder import FIRST_SIGLIP, SiglipEncoder
from tcjax.timeline import Grounding, Question, Span, Verdict, Video
from tcjax.timeline.occurrences import ground_time_words

_SUMMARY_SECONDS = 2.0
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

    def ground_literally(
        self, video: Video, sentences: Sequence[str], speech: Speech | None = None
    ) -> list[Grounding]:
        """As `ground`, with time words left to the encoder, which all but ignores them.

        Of the spans that show a sentence about equally, `speech` favours those where it is spoken of.
        """
        frames, groundings = self._frames(video), []
        for sentence, direction in zip(sentences, self.directions(video.encoder)(sentences), strict=True):
            evidence = joining.seen(frames, direction, sentence, speech)
            spans, odds = ranked_occurrences(evidence, weights.AGAIN)
            found = moments(video, spans, sigmoid(odds))
            groundings.append(Grounding(found, sigmoid(evidence.odds), probability=float(sigmoid(odds[0]))))
        return groundings

    def scenes(self, video: Video) -> list[Span]:
        """The stretches between cuts to something different."""
        edges = in_seconds(video, self._frames(video).scene_edges).tolist()
        return list(itertools.starmap(Span, itertools.pairwise(edges)))

    def summary(self, video: Video) -> Float[np.ndarray, "fewer width"]:
        """For a library's index: the distinct rows if they are few, or else the mean of every two seconds."""
        frames = self._frames(video)
        firsts = np.arange(0, len(frames.rows), max(1, round(_SUMMARY_SECONDS / video.row_seconds)))
        distinct = np.append(0, np.flatnonzero(frames.changes > 1e-5))
        firsts = distinct if len(distinct) <= len(firsts) + 1 else firsts
        sums = np.add.reduceat(frames.rows, firsts)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-12)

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

    def align(self, video: Video, steps: Sequence[str], speech: Speech | None = None) -> list[Grounding]:
        """One span for each step, in order, with background between them. A skipped step is not `present`."""
        rows, directions = checked_rows(video, self._encoder.width), self.directions(video.encoder)(steps)
        if not len(directions):
            return []
        parts = -(-len(steps) // len(rows))  # if steps outnumber rows, rows are divided
        frames = Frames(rows.repeat(parts, 0), video.row_seconds / parts)
        odds = np.empty((len(steps), len(frames.rows)), np.float32)
        for own, step, direction in zip(odds, steps, directions, strict=True):
            own[:] = joining.either_odds(frames, direction, step, speech)
        spans, within, chances = placed_steps(
            lambda n: joining.either(frames, directions[n], steps[n], speech), odds
        )
        relevance = [sigmoid(own[::parts]) for own in odds]
        return aligned(video, spans / parts, sigmoid(within), relevance, chances)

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
            chances.append(float(sigmoid(frames.odds(frames.logits(direction)).max())))
        return chances

    def _frames(self, video: Video) -> Frames:
        return Frames(checked_rows(video, self._encoder.width), video.row_seconds)
