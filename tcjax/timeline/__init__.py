"""Spans, videos, questions and the model protocol. Time is in seconds throughout; only NumPy is needed."""

from tcjax.timeline.answers import parse_span, parse_verdict
from tcjax.timeline.attention import Attention, AttentiveModel, Intervention
from tcjax.timeline.protocol import Grounding, Model, Moment, Verdict
from tcjax.timeline.questions import EventQuestion, OrderQuestion, Question, SubQuestion
from tcjax.timeline.spans import Span, iou
from tcjax.timeline.video import Video

__all__ = [
    "Attention",
    "AttentiveModel",
    "EventQuestion",
    "Grounding",
    "Intervention",
    "Model",
    "Moment",
    "OrderQuestion",
    "Question",
    "Span",
    "SubQuestion",
    "Verdict",
    "Video",
    "iou",
    "parse_span",
    "parse_verdict",
]
