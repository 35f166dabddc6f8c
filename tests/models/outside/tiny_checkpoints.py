"""Tiny random checkpoints of current families, made and saved by transformers itself."""

import tokenizers

TEXT = {
    **{"vocab_size": 320, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.3},
}
TOWER = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
ROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else 'VIDEO' }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' }}"
)


def _tokenizer(**named):
    """A token for each byte."""
    import transformers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(["<|im_start|>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", pad_token="<|endoftext|>", extra_special_tokens=named
    )


def _save(folder, config, processor, video):
    import torch
    import transformers

    torch.manual_seed(0)
    network = transformers.AutoModelForImageTextToText.from_config(config)
    ends = {
        "eos_token_id": processor.tokenizer.eos_token_id,
        "pad_token_id": processor.tokenizer.pad_token_id,
    }
    network.generation_config = transformers.GenerationConfig(**ends, max_new_tokens=6)
    network.save_pretrained(folder)
    processor.chat_template = _TEMPLATE.replace("VIDEO", video)
    processor.save_pretrained(folder)
    return folder


def _qwen_tokens():
    names = {
        "image": "image_pad",
        "video": "video_pad",
        "vision_start": "vision_start",
        "vision_end": "vision_end",
    }
    tokenizer = _tokenizer(**{f"{name}_token": f"<|{token}|>" for name, token in names.items()})
    return tokenizer, {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in names}


def qwen3_vl(folder):
    import transformers as t

    tokenizer, ids = _qwen_tokens()
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2, "out_hidden_size": 32}
    vision |= {"num_position_embeddings": 16, "deepstack_visual_indexes": [0], "initializer_range": 0.3}
    config = t.Qwen3VLConfig(text_config=TEXT | {"rope_parameters": ROPE}, vision_config=vision, **ids)
    videos = t.Qwen3VLVideoProcessor(size={"shortest_edge": 1024, "longest_edge": 1 << 20})
    processor = t.Qwen3VLProcessor(t.Qwen2VLImageProcessor(), tokenizer, videos)
    return _save(folder, config, processor, "<|vision_start|><|video_pad|><|vision_end|>")


def qwen2_5_vl(folder):
    import transformers as t

    tokenizer, ids = _qwen_tokens()
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2, "out_hidden_size": 32}
    vision |= {"window_size": 56, "fullatt_block_indexes": [1], "tokens_per_second": 2}
    text = {name: value for name, value in TEXT.items() if name != "head_dim"} | {"rope_parameters": ROPE}
    config = t.Qwen2_5_VLConfig(text_config=text, vision_config=vision, **ids)
    videos = t.Qwen2VLVideoProcessor(size={"shortest_edge": 784, "longest_edge": 6 * 784}, fps=1)
    processor = t.Qwen2_5_VLProcessor(t.Qwen2VLImageProcessor(), tokenizer, videos)
    return _save(folder, config, processor, "<|vision_start|><|video_pad|><|vision_end|>")


def internvl(folder):
    import transformers as t

    names = {
        "start_image": "<img>",
        "end_image": "</img>",
        "context_image": "<IMG_CONTEXT>",
        "video": "<video>",
    }
    tokenizer, size = (
        _tokenizer(**{f"{name}_token": token for name, token in names.items()}),
        {"height": 56, "width": 56},
    )
    config = t.InternVLConfig(
        text_config=TEXT | {"model_type": "qwen2"},
        vision_config=TOWER | {"image_size": [56, 56], "patch_size": [14, 14]},
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=4,
    )
    processor = t.InternVLProcessor(
        t.GotOcr2ImageProcessor(size=size), tokenizer, t.InternVLVideoProcessor(size=size), 4
    )
    return _save(folder, config, processor, "<video>\n")


def gemma4(folder):
    """Its first layer has a sliding window, which is shorter than the video."""
    import transformers as t

    names = {"image": "<|image|>", "boi": "<|image>", "eoi": "<image|>", "video": "<|video|>"}
    names |= {"audio": "<|audio|>", "boa": "<|audio>", "eoa": "<audio|>"}
    tokenizer = _tokenizer(**{f"{name}_token": token for name, token in names.items()})
    text = TEXT | {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 256}
    text |= {"global_head_dim": 8, "vocab_size_per_layer_input": 320, "hidden_size_per_layer_input": 4}
    config = t.Gemma4Config(
        text_config=text,
        vision_config=TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 64},
        **{f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in names if name != "eoa"},
    )
    parts = {"image_processor": t.Gemma4ImageProcessor(), "video_processor": t.Gemma4VideoProcessor()}
    processor = t.Gemma4Processor(
        feature_extractor=t.Gemma4AudioFeatureExtractor(), tokenizer=tokenizer, **parts
    )
    return _save(folder, config, processor, "<|video|>")
