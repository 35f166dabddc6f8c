"""One face for every kind of model."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tcjax.decoding.steps import in_order
from tcjax.errors import InputError
from tcjax.evaluation.systems import located
from tcjax.evaluation.tasks import similarity
from tcjax.evaluation.video_folder import video_file
from tcjax.io import fields
from tcjax.io.digests import digest
from tcjax.loading.feature_kind import FeatureKind
from tcjax.timeline import Grounding, Question, Verdict, Video
from tcjax.timeline.prompts import Prompts

if TYPE_CHECKING:
    from tcjax.training.run import Run

Source = Video | str | Path


@dataclasses.dataclass(frozen=True, repr=False)
class LoadedModel:
    """A model that takes a video file, a feature file or a `Video`.

    What else the model can do, such as a Video-LLM's `ask`, is found on this object too.

    Attributes:
        model: The model itself, which takes a `Video` as `video` makes it.
        features: What it reads; None if it decodes the video file itself.
        run: The run folder that it came from, if any.
        options: Those that it was loaded with.
        code: For a user's own model, a digest of the file that defines it.
    """

    name: str
    model: Any
    features: FeatureKind | None = None
    run: "Run | None" = None
    options: fields.Record = dataclasses.field(default_factory=dict)
    code: str | None = None

    def ground(self, video: Source, sentences: Sequence[str]) -> list[Grounding]:
        """Ranked spans for each sentence, and whether it seems to happen at all."""
        self.check_sentences(sentences)
        return list(self.model.ground(self.video(video), sentences))

    def verify(self, video: Source, questions: Sequence[Question]) -> list[Verdict]:
        """The answer to each yes/no question."""
        if odd := [question for question in questions if not isinstance(question, Question)]:
            raise TypeError(f"expected questions such as tcjax.timeline.EventQuestion, found {odd[0]!r}")
        return list(self.model.verify(self.video(video), questions))

    def align(self, video: Source, steps: Sequence[str]) -> list[Grounding]:
        """One span for each step, in order and without overlap. A step that is skipped is not `present`."""
        self.check_sentences(steps)
        video = self.video(video)
        if hasattr(self.model, "align"):
            return list(self.model.align(video, steps))
        return in_order(self.model.ground(video, steps))

    def relevance(self, video: Source, sentences: Sequence[str]) -> similarity.Curves:
        """How well each sentence fits each row of the video's features. A Video-LLM cannot tell."""
        self.check_sentences(sentences)
        return similarity.relevance(self.model, self.video(video), sentences)

    def video(self, source: Source) -> Video:
        """The video as the model needs it. Making it once saves reading a file for every call."""
        if not isinstance(source, Video):
            return self.features.read(Path(source)) if self.features else video_file(Path(source))
        if self.features is None:
            return source
        if source.features is not None or source.path is None:
            self.features.check(clip_seconds=source.clip_seconds)
            return source
        video = dataclasses.replace(self.features.read(Path(source.path)), id=source.id)
        return dataclasses.replace(video.move_event(*source.swap), swap=None) if source.swap else video

    def check_sentences(self, sentences: Sequence[str]) -> None:
        """Refuses text that the model cannot take, which is better known before a video is encoded."""
        if isinstance(sentences, str):
            raise TypeError("pass a list of sentences, not one string")
        for number, sentence in enumerate(sentences, 1):
            with fields.at(f"sentence {number}"):
                fields.words(sentence)
                if any("\ud800" <= character <= "\udfff" for character in sentence):
                    raise InputError(f"{fields.quote(sentence)} is not valid Unicode")
        if hasattr(self.model, "check_sentences"):
            self.model.check_sentences(sentences)

    def resampled(self, max_frames: int) -> Self:
        """This Video-LLM, looking at no more than `max_frames` frames."""
        if not hasattr(self.model, "resampled"):
            raise InputError(f"{self.name} is not a Video-LLM, so it takes no max_frames")
        return dataclasses.replace(self, model=self.model.resampled(max_frames=max_frames))

    @property
    def fingerprint(self) -> str:
        """Tells this model from any other, or from itself with other settings."""
        own = " ".join(str(getattr(part, "fingerprint", "")) for part in (self.run, self.model)).strip()
        if self.code is None or not self.options:
            return own if self.code is None else self.name
        prompts = getattr(self.model, "prompts", None)
        return f"{self.name} {digest(own, self.options, prompts if isinstance(prompts, Prompts) else None)}"

    @property
    def trained_on(self) -> frozenset[str]:
        """The videos that it is known to have trained on."""
        return self.run.trained_videos if self.run else frozenset()

    def origin(self) -> fields.Record:
        """Says what the model is, for the record of a result."""
        entry: fields.Record = {"model": self.name}
        if run := self.run:
            from tcjax.training.selection import selection

            entry = {"run": located(run.path), "task": run.recipe.task, "training_seed": run.recipe.seed}
            entry["checkpoint"] = selection(run)
        return entry | {"fingerprint": self.fingerprint} | self.options

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "model":  # as `copy` asks, before the fields are set
            raise AttributeError(name)
        return getattr(self.model, name)

    def __repr__(self) -> str:
        return f"<tcjax model {self.name}>"
