"""The cross-modal transformer that grounds and verifies sentences.

It takes one video and any number of sentences; `jax.vmap` makes a batch. Times are in clips.
"""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from tcjax.models.closed_set.attention import Mlp, Redirection, TextToVideo, VideoToText
from tcjax.models.closed_set.config import GrounderConfig
from tcjax.models.closed_set.encoders import ClipEncoder, SentenceTower, Text
from tcjax.models.closed_set.prototypes import Prototypes
from tcjax.models.closed_set.relevance import SHARPNESS, Clips
from tcjax.models.closed_set.span_head import Proposals, SpanHead
from tcjax.models.closed_set.span_reader import Reading, SpanReader
from tcjax.models.compiling import full_precision, jit_model
from tcjax.models.layers.clips import MASKED, overlap, pool
from tcjax.models.layers.context import Context

KEY_STRIDE = 4  # clips to each video key of the text-to-video attention

_WHITENING = 0.25  # features are divided by this power of their standard deviation
_LEAST_LOG_PRIOR = -30


class Grounder(nn.Module):
    config: GrounderConfig

    def setup(self) -> None:
        config = self.config
        self.clip_encoder = ClipEncoder(config)
        self.sentence_tower = SentenceTower(config)
        self.prototypes = Prototypes(config.centering)
        self.fusion = _Fusion(config)
        self.span_head = SpanHead(config)
        self.span_reader = SpanReader(config)

    @full_precision()
    def encode_text(
        self,
        tokens: Float[Array, "sentences tokens token_width"],
        mask: Bool[Array, "sentences tokens"],
        *,
        train: bool = False,
    ) -> Text:
        text = self.sentence_tower(tokens, mask, train=train)
        if not self.config.prototypes:
            return text
        expectation = self.prototypes.expect(tokens, mask, self.sentence_tower.references)
        return dataclasses.replace(text, expectation=expectation)

    @full_precision()
    def encode_video(
        self, features: Float[Array, "clips features"], mask: Bool[Array, " clips"], *, train: bool = False
    ) -> Clips:
        embeddings, standardised = self.clip_encoder(features, mask, train=train)
        negatives = self.sentence_tower.embed_references()
        log_normaliser = jax.nn.logsumexp(SHARPNESS * embeddings @ negatives.T, axis=-1)
        share, references = self.config.prototypes, self.sentence_tower.references
        fitted = self.prototypes.embed(features, mask, references) if share else None
        context = Context.of(standardised, mask) if self.config.context else None
        return Clips(embeddings, standardised, log_normaliser, mask, context, fitted, share)

    def add_noise(self, text: Text) -> Text:
        """Adds noise to the sentence embeddings, so that the heads train on curves like those of new videos.

        The towers fit their training videos far better, and heads that saw only that would be overconfident.
        """
        noise = jax.random.normal(self.make_rng("noise"), text.embeddings.shape)
        noisy = text.embeddings + self.config.curve_noise / SHARPNESS * noise
        return dataclasses.replace(text, embeddings=noisy)

    @full_precision()
    def propose(
        self, clips: Clips, text: Text, *, train: bool = False, redirect: Redirection | None = None
    ) -> tuple[Proposals, Float[Array, "sentences heads tokens keys"]]:
        """Every point's span for each sentence, and the text-to-video attention."""
        fused, attention = self.fusion(clips, text, train=train, redirect=redirect)
        return self.span_head(fused, clips.features, clips.mask, text.expectation), attention

    @full_precision()
    def read(self, clips: Clips, text: Text, spans: Float[Array, "sentences 2"]) -> Reading:
        """Verifies each sentence within its span, and refines the span."""
        curves, spans = clips.curves(text), clips.within(spans)
        return self.span_reader(curves, clips.embeddings, clips.features, clips.mask, text, spans)

    @full_precision()
    def recognise(self, clips: Clips, spans: Float[Array, "spans 2"]) -> Float[Array, "spans references"]:
        """The mean probability of each reference sentence over each span."""
        references = self.sentence_tower.references[:, None]
        text = self.encode_text(references, jnp.ones(references.shape[:2], bool))
        shares = overlap(clips.within(spans), len(clips.mask))
        return shares @ jax.nn.sigmoid(clips.relevance(text)).T / shares.sum(-1, keepdims=True)

    def initialise(
        self,
        key: Array,
        feature_mean: Float[np.ndarray, " features"],
        feature_std: Float[np.ndarray, " features"],
        references: Float[np.ndarray, "references token_width"],
        prototypes: dict[str, np.ndarray] | None = None,
    ) -> dict[str, Any]:
        """New "params", beside the "constants" that come from the training set.

        Args:
            key: For the parameters.
            feature_mean: Of each channel.
            feature_std: Of each channel. Channels are only partly whitened, since the weak ones are
                mostly noise.
            references: The mean token vector of some training sentences, scaled to length 1.
            prototypes: From `fit_prototypes`; needed unless `config.prototypes` is 0.
        """
        std = np.maximum(feature_std, 1e-3 * feature_std.mean() + 1e-12)
        scale = std**_WHITENING * np.sqrt(np.mean(std ** (2 - 2 * _WHITENING)))  # leaves a mean square of 1
        constants = {
            "clip_encoder": {"mean": feature_mean.astype(np.float32), "scale": scale.astype(np.float32)},
            "sentence_tower": {"references": references.astype(np.float32)},
            **({"prototypes": prototypes} if prototypes else {}),
        }

        def touch_every_layer(self: Grounder) -> None:
            clips = self.encode_video(jnp.zeros((1, len(std))), jnp.ones(1, bool))
            text = self.encode_text(jnp.zeros((1, 1, references.shape[1])), jnp.ones((1, 1), bool))
            self.propose(clips, text)
            self.read(clips, text, jnp.array([[0.0, 1.0]]))

        create = nn.apply(touch_every_layer, self, mutable="params")
        params = jit_model(lambda key: create({"constants": constants}, rngs=key)[1]["params"])(key)
        return {"params": params, "constants": constants}


class _Fusion(nn.Module):
    """Text attends to the video, then the video attends to the text."""

    config: GrounderConfig

    @nn.compact
    def __call__(
        self, clips: Clips, text: Text, *, train: bool, redirect: Redirection | None
    ) -> tuple[Float[Array, "sentences clips width"], Float[Array, "sentences heads tokens keys"]]:
        config, dtype = self.config, self.config.dtype
        video = nn.Dense(config.width, dtype=dtype)(clips.embeddings * clips.embeddings.shape[-1] ** 0.5)
        curves, fill = clips.curves(text), clips.mask.astype(jnp.float32)

        keys, key_fill = pool(video, fill, KEY_STRIDE)
        relevance = jax.lax.stop_gradient(clips.relevance(text))
        prior = pool(relevance[..., None], fill, KEY_STRIDE)[0][..., 0]
        prior = jax.nn.log_softmax(jnp.where(key_fill[None] > 0, prior, MASKED)).clip(_LEAST_LOG_PRIOR)
        update, attention = TextToVideo(config.heads, dtype)(
            text.tokens, text.mask, keys, key_fill > 0, prior, redirect
        )
        tokens = text.tokens + update
        tokens += Mlp(dtype)(tokens)

        # Each head's attention over time is an input of the span head, so TCAS sharpens that input too.
        attended = jnp.where(text.mask[:, None, :, None], attention, 0).sum(2)
        attended /= jax.lax.stop_gradient(attended).max(-1, keepdims=True) + 1e-6
        attended = jnp.repeat(attended.swapaxes(1, 2), KEY_STRIDE, axis=1)[:, : len(fill)]
        # Stochastic depth on the paths that read tokens, which could memorise a small data set.
        drop = nn.Dropout(config.path_dropout, [1, 2], deterministic=not train, rng_collection="noise")
        keep = drop(jnp.ones((len(attended), 1, 1)))
        x = nn.Dense(config.width, dtype=dtype)(jnp.concatenate([curves, keep * attended], axis=-1))
        read = VideoToText(config.heads, dtype)(x + video[None], tokens, text.mask)
        return x + (keep * read).astype(dtype), attention
