import json
import shutil

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tcjax.errors import InputError
from tcjax.pretrained.siglip import weights as siglip_weights
from tcjax.pretrained.siglip.vision import VisionTower
from tcjax.pretrained.siglip_encoder import DEFAULT_SIGLIP, SiglipEncoder

SENTENCES = [
    "A man is cooking pasta.",
    "Add 1/4 tsp of jalapeño <b>powder</b> 😀",
    "  Two\tdogs -- they're RUNNING!\n",
    "İstanbul’da ﬁve ½ cafés… 猫が走る\u00a0ok\u200b",
    "?!",
]


def images():
    """Smooth pictures with some grain, in sizes above and below the model's."""
    rng = np.random.default_rng(0)
    for height, width in ((240, 320), (31, 17), (720, 405), (224, 224), (100, 500)):
        y, x = np.ogrid[:height, :width]
        waves = np.stack([np.sin(x / a + y / b) for a, b in rng.uniform(3, 40, (3, 2))], axis=-1)
        yield (127 + 100 * waves + rng.uniform(-20, 20, waves.shape)).astype(np.uint8)


@pytest.fixture
def folder(tiny_siglip, tmp_path):
    return shutil.copytree(tiny_siglip, tmp_path / "copy")


def test_a_vector_does_not_depend_on_its_batch(tiny_siglip):
    encoder = SiglipEncoder(tiny_siglip)
    for encode, inputs in ((encoder.encode_images, list(images())), (encoder.encode_texts, SENTENCES * 2)):
        together = encode(inputs)
        np.testing.assert_allclose(together, [encode([one])[0] for one in inputs], atol=1e-6)
        np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, atol=1e-6)
        assert np.abs(together[0] - together[1]).max() > 0.01
        assert encode([]).shape == (0, encoder.width)


def test_int8_keeps_each_vector_close(tiny_siglip):
    encoder = SiglipEncoder(tiny_siglip)
    exact = encoder.encode_images(images())
    quick = np.concatenate(list(encoder.image_stream(quick=True)(map(encoder.resize, images()))))
    assert 1e-5 < np.linalg.norm(quick - exact, axis=1).max() < 0.05


def test_many_sentences_are_compiled_to_the_same_vectors(tiny_siglip):
    encoder, sentences = SiglipEncoder(tiny_siglip), [f"cat {number}" for number in range(70)]
    np.testing.assert_allclose(
        encoder.encode_texts(sentences)[:9], encoder.encode_texts(sentences[:9]), atol=1e-5
    )


def test_only_the_first_siglips_tokenizer_drops_punctuation(folder):
    def lengths():
        return list(map(len, SiglipEncoder(folder).tokenize(["a a", "a, a"])))

    plain, dropped = lengths()
    (folder / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "Siglip2Tokenizer", "pad_token": "</s>"}'
    )
    assert plain == dropped < lengths()[1]


def test_a_long_sentence_is_refused_and_not_cut(tiny_siglip):
    encoder = SiglipEncoder(tiny_siglip)
    assert len(encoder.tokenize(["a, " * 63])[0]) == 64
    with pytest.raises(InputError, match="has 65 tokens, and SigLIP reads 64"):
        encoder.encode_texts(["a " * 64])


def test_one_tower_is_read_without_the_other(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors["vision_model.head.probe"]
    save_file(tensors, folder / "model.safetensors")
    assert SiglipEncoder(folder).encode_texts(["a dog"]).shape == (1, 16)
    with pytest.raises(InputError, match=r"'vision_model\.head\.probe' is missing"):
        SiglipEncoder(folder).encode_images(images())


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "clip"}, "the model type is 'clip'"),
        ({"vision_config": {"hidden_act": "relu"}}, "'hidden_act' is 'relu'"),
        ({"vision_config": {"patch_size": 0}}, "'patch_size': expected a number above 0"),
        ({"text_config": {"num_attention_heads": 7}}, "'hidden_size' is not a multiple"),
    ],
)
def test_another_architecture_is_refused(folder, config, message):
    (folder / "config.json").write_text(json.dumps({"model_type": "siglip"} | config))
    with pytest.raises(InputError, match=rf"config\.json: {message}"):
        SiglipEncoder(folder)


def test_the_largest_published_shape_traces():
    sizes = {
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "num_attention_heads": 16,
        "num_hidden_layers": 1,
    }
    config = siglip_weights.vision_config({**sizes, "image_size": 384, "patch_size": 14})
    pixels = jax.ShapeDtypeStruct((2, 384, 384, 3), np.float32)
    patches, _ = jax.eval_shape(VisionTower(config, "bfloat16").init_with_output, jax.random.key(0), pixels)
    assert (patches.shape, patches.dtype) == ((2, 729, 1152), "bfloat16")


@pytest.mark.reference
@pytest.mark.parametrize("size", ["tiny", DEFAULT_SIGLIP, "google/siglip-base-patch16-224"])
def test_embeddings_match_transformers(size, tiny_siglip):
    import torch
    import transformers

    name = tiny_siglip if size == "tiny" else size
    try:
        encoder, pictures = SiglipEncoder(name), list(images())[:4]
    except InputError as error:
        if size in ("tiny", DEFAULT_SIGLIP) or "could not be downloaded" not in str(error):
            raise
        pytest.skip(str(error))  # a mirror of the hub may hold only the default model
    if size == "tiny":
        ids = torch.tensor([tokens + [1] * (64 - len(tokens)) for tokens in encoder.tokenize(SENTENCES)])
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        lowered = [sentence.lower() for sentence in SENTENCES]  # as both were trained
        assert encoder.tokenize(SENTENCES) == tokenizer(lowered).input_ids
        ids = tokenizer(lowered, padding="max_length", max_length=64, return_tensors="pt").input_ids
    processor = transformers.SiglipImageProcessorPil.from_pretrained(name)
    with torch.inference_mode():
        model = transformers.SiglipModel.from_pretrained(name)
        theirs = model(input_ids=ids, **processor(pictures, return_tensors="pt"))
    frames, texts = encoder.encode_images(pictures), encoder.encode_texts(SENTENCES)
    np.testing.assert_allclose(frames, theirs.image_embeds, atol=2e-5)
    np.testing.assert_allclose(texts, theirs.text_embeds, atol=2e-5)
    logits = encoder.logit_scale * frames @ texts.T + encoder.logit_bias
    np.testing.assert_allclose(logits, theirs.logits_per_image, atol=2e-3)


@pytest.mark.reference
def test_an_accelerators_features_are_interchangeable_with_a_cpus(monkeypatch):
    encoder, pictures = SiglipEncoder(), list(images())[:4]
    exact = encoder.encode_images(pictures)
    monkeypatch.setattr("tcjax.pretrained.precision.compute_dtype", lambda _: np.dtype("bfloat16"))
    rounded = encoder.encode_images(pictures)
    assert rounded.dtype == np.float32
    assert np.abs(rounded - exact).max() > 1e-5
    cosines = (rounded * exact).sum(1)
    assert np.median(cosines) > 0.9995
    assert cosines.min() > 0.99
