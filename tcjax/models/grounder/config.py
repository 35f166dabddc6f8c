"""The `[model]` section of the grounder's recipe."""

import dataclasses
from typing import Any, ClassVar, Literal, Self

from tcjax.errors import InputError
from tcjax.settings import check_range


@dataclasses.dataclass(frozen=True, kw_only=True)
class GrounderConfig:
    """The grounder's shape, and the noise that it trains under."""

    SHAPE: ClassVar = (
        "tokens",
        "width",
        "heads",
        "depth",
        "convolutions",
        "cross_attention",
        "whitening",
        "activity",
        "position",
        "centering",
        "topics",
        "pooled_tokens",
        "phrase_words",
        "tokens_first",
        "tower_width",
    )
    """What the weights depend on."""

    text_encoder: str | None = None
    """A frozen BERT-family model, by hub name or folder; or "words", one-hot. Left out, it is the encoder
    of the features if they are embedded text, and otherwise all-MiniLM-L6-v2."""
    tokens: int = 10
    """The most tokens of a sentence. Each is a word, encoded on its own; in a longer sentence, a few."""
    phrase_words: int = 1
    """A token holds its word and the next ones, up to this many."""
    pooled_tokens: bool = False
    """Tokens are equal parts of the sentence's encoding instead, and their extremes bypass the attention."""
    tokens_first: bool = True
    """In a block the clips read the words after these have read the clips. Off, both read its inputs."""
    coverage: bool = True
    """Tell the routed blocks how likely soft-DTW finds each clip to lie in a step and in its neighbours."""
    tower_width: int = 0
    """The width of an MLP that the text tower adds to its closed-form start; 0 for none. It learns what words
    mean together, and a few thousand sentences of free text by heart."""
    folds: int = 10
    """A training video sees a start that was fitted without its part of this many; 1 for the whole fit."""
    width: int = 24
    """The width of the blocks, which run once for every sentence and clip."""
    heads: int = 2
    depth: int = 1
    """How many blocks come before the segments are chosen, and how many routed ones after."""
    convolutions: int = 3
    """How many follow each block, at dilations of 1, 3, 9 and so on."""
    cross_attention: bool = True
    """Off, the blocks keep only their convolutions along time, and see no single word."""
    routing: bool = True
    """Route each sentence to its segment in the later blocks."""
    position: bool = True
    """Tell the model where in the video a clip lies. Off, it knows only relative time."""
    activity: bool = True
    """Tell it how fast the clips change, how unusual each is for its video, and which are blank."""
    whitening: bool = True
    """A shared encoder's similarity is also taken after whitening, where a rare word counts for more."""
    centering: float = 0.7
    """The share of a video's mean feature that is removed, and with it the look of the place."""
    topics: int | None = None
    """Clips and sentences are also compared through this many clusters of the training text. Left out, there
    are 128 if most sentences are repeats, as in a list of steps, and otherwise none."""
    text_noise: float = 1.0
    """Half the training sentences lose up to this share of their variance to noise, as if reworded."""
    content_dropout: float | None = None
    """The chance that a sentence is trained on from similarities alone, without its vectors or the clips'.
    Left out, it is 0.5 if most sentences are repeats, and otherwise 1, as they would be learned by heart."""
    dropout: float = 0.0
    """The rate within the blocks."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """The type of the blocks' activations. Parameters, towers, times and losses are always float32."""

    def __post_init__(self) -> None:
        check_range(self, "tokens", "width", "heads", "depth", "phrase_words", "folds", low=1)
        check_range(self, "convolutions", high=8)
        check_range(self, "centering", "text_noise", "content_dropout", high=1)
        check_range(self, "topics", "tower_width")
        check_range(self, "dropout", high=0.95)
        if self.width % self.heads:
            raise InputError(f"width must be a multiple of heads, which is {self.heads}")

    def suited(self, *, repeats: bool) -> Self:
        """With what was left out filled in, for data in which most sentences are `repeats`, or are not."""
        usual: dict[str, Any] = {"topics": 128 * repeats, "content_dropout": 0.5 if repeats else 1.0}
        return dataclasses.replace(
            self, **{k: value for k, value in usual.items() if getattr(self, k) is None}
        )

    @property
    def routes_alone(self) -> bool:
        """Whether a sentence on its own is routed too, to the span that the unrouted blocks propose."""
        return self.routing and not self.tokens_first
