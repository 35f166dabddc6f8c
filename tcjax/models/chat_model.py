"""What all models that are asked in words share: the way from sentences to prompts, and back from replies."""

import abc
import copy
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from tcjax.io import fields
from tcjax.timeline import Grounding, Question, Verdict, Video
from tcjax.timeline.answers import grounding_from_text, verdict_from_text
from tcjax.timeline.prompts import Prompts
from tcjax.timeline.replies import CUT_OFF

ANSWER_TOKENS = 1024
"""The limit of a local model's reply, unless its checkpoint sets one. It leaves room for reasoning."""
SETTLED = tuple(word + mark for word in ("Yes", "yes", "YES", "No", "no", "NO") for mark in ",.!")
"""Nothing that follows such an opening can change a verdict, so decoding stops there."""

TextFunction = Callable[[Video, str], str]

_logger = logging.getLogger(__name__)


class ChatModel(abc.ABC):
    """Meets the model protocol with one method, `answers`."""

    settings: ClassVar[tuple[str, ...]] = ()
    """The attributes that `tcjax.load` may set."""
    one_by_one: ClassVar[bool] = True
    """Whether each question costs as much as the first, so that none is asked before it is needed."""
    prompts = Prompts()
    max_new_tokens = ANSWER_TOKENS

    @abc.abstractmethod
    def answers(self, video: Video, prompts: Sequence[str], *, yes_or_no: bool = False) -> list[str]:
        """The reply to each prompt, as if it were the only one. One that met the limit opens with `CUT_OFF`.

        If they ask for `yes_or_no`, a reply may end once it is `SETTLED`.
        """

    def ground(self, video: Video, sentences: Sequence[str]) -> list[Grounding]:
        prompts = [self.prompts.to_ground(sentence).text for sentence in sentences]
        return list(map(grounding_from_text, self.answers(video, prompts)))

    def verify(self, video: Video, questions: Sequence[Question]) -> list[Verdict]:
        prompts = [self.prompts.to_verify(question).text for question in questions]
        return list(map(verdict_from_text, self.answers(video, prompts, yes_or_no=True)))

    def ask(
        self, video: Video | str | Path, questions: Sequence[str], *, max_new_tokens: int | None = None
    ) -> list[str]:
        """The answer to each question, as if it were the only one."""
        from tcjax.media.video_files import probe

        if isinstance(questions, str):
            raise TypeError("pass a list of questions, not one string")
        if not isinstance(video, Video):
            video = Video(Path(video).stem, probe(video).duration, path=Path(video))
        model = self.replace(max_new_tokens=max_new_tokens) if max_new_tokens else self
        answers = model.answers(video, questions)
        for question, answer in zip(questions, answers, strict=True):
            if answer.startswith(CUT_OFF):
                _logger.warning("The answer to %s was cut off at the token limit", fields.quote(question))
        return [answer.removeprefix(f"{CUT_OFF} ") for answer in answers]

    def prompted(self, prompts: Prompts) -> Self:
        """This model, asked in other words."""
        return self.replace(prompts=prompts)

    def replace(self, **attributes: Any) -> Self:
        """A copy, which shares any weights and caches that have been loaded."""
        vars(changed := copy.copy(self)).update(attributes)
        return changed


class TextModel(ChatModel):
    """A user's function from (video, prompt) to text."""

    def __init__(self, function: TextFunction) -> None:
        self.function = function

    def answers(self, video: Video, prompts: Sequence[str], *, yes_or_no: bool = False) -> list[str]:
        replies = [self.function(video, prompt) for prompt in prompts]
        with fields.at(f"video {fields.quote(video.id)}: the model's answer"):
            return list(map(fields.text, replies))
