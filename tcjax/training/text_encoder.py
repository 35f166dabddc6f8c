"""The text encoder that `model.text_encoder` names, for a new run and for a finished one."""

from collections.abc import Iterable

from tcjax.data.features.encoder_names import parse_name
from tcjax.data.grounding.example import Encoder
from tcjax.models.grounder.config import GrounderConfig
from tcjax.models.grounder.text import TextSide
from tcjax.models.words import LEARNED_WORDS, WordEncoder
from tcjax.pretrained.sentence_encoder import DEFAULT_TEXT_ENCODER, SentenceEncoder
from tcjax.training.tasks import StoredRun

TEXT_ENCODER = "text_encoder"  # its folder in a run


def new_encoder(name: str, texts: Iterable[str]) -> Encoder:
    """Learned words take their vocabulary from `texts`."""
    return WordEncoder.fit(texts) if name == LEARNED_WORDS else SentenceEncoder(name)


def stored_encoder(name: str, run: StoredRun) -> Encoder:
    folder = run.folder(TEXT_ENCODER)
    return WordEncoder.load(folder) if name == LEARNED_WORDS else SentenceEncoder(folder)


def default_encoder(feature_encoder: str | None) -> str:
    """The encoder that made the features, if they are embedded text."""
    name = parse_name(feature_encoder or "")
    return name.source if name and name.reads_text else DEFAULT_TEXT_ENCODER


def text_side(encoder: Encoder, config: GrounderConfig, feature_encoder: str | None) -> TextSide:
    """What the features record decides whether text shares their space. Equal widths prove nothing."""
    name = parse_name(feature_encoder or "")
    if name is None or name.reads_text:
        return TextSide(
            encoder, config, made_features=bool(name and encoder.fingerprint.startswith(name.fingerprint))
        )
    from tcjax.pretrained.video_features import recorded_encoder

    return TextSide(encoder, config, made_features=False, siglip=recorded_encoder(feature_encoder))
