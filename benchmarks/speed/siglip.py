"""SigLIP's frames a second, beside transformers on PyTorch with the same weights; and the cost of indexing.

All go from 640 × 360 RGB frames to unit vectors, resizing included, and take turns in one process. The video
is then indexed as `tcjax search` does it, decoding included.

    python -m benchmarks.speed.siglip VIDEO [--encoder NAME] [--frames N] [--rounds N]
"""

import argparse
import copy
import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from benchmarks.measure import hardware, peer
from tcjax import runtime
from tcjax.asking.library import STRIDE
from tcjax.io.digests import file_digest
from tcjax.media.video_files import frames_at, probe
from tcjax.pretrained.siglip_encoder import DEFAULT_SIGLIP, SiglipEncoder
from tcjax.pretrained.video_features import video_tracks
from tcjax.timeline.clips import DEFAULT_CLIP_SECONDS

Embed = Callable[[list[np.ndarray]], np.ndarray]


def pytorch(name: str) -> dict[str, Embed]:
    if not ((torch := peer("torch")) and (transformers := peer("transformers"))):
        return {}
    device = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"
    processor = transformers.SiglipImageProcessorPil.from_pretrained(name)
    model = transformers.SiglipModel.from_pretrained(name).vision_model.to(device)

    @torch.inference_mode()
    def embed(model: Any, frames: list[np.ndarray]) -> np.ndarray:
        pixels = processor(frames, return_tensors="pt").pixel_values.to(device, model.dtype)
        vectors = torch.cat(
            [model(batch).pooler_output for batch in pixels.split(4 if device == "cpu" else 64)]
        )
        return torch.nn.functional.normalize(vectors.float()).cpu().numpy()

    models = {"float32": model, "bfloat16": copy.deepcopy(model).bfloat16()}
    return {
        f"PyTorch {torch.__version__}, {kind}": functools.partial(embed, own) for kind, own in models.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("--encoder", default=DEFAULT_SIGLIP)
    parser.add_argument("--frames", type=int, default=16, help="in one turn; use 256 on an accelerator")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    runtime.keep_freed_memory()  # as the commands do; PyTorch gains by it too
    encoder, duration = SiglipEncoder(options.encoder), probe(options.video).duration
    times = (np.arange(options.frames) + 0.5) * duration / options.frames
    frames = [np.asarray(Image.fromarray(f).resize((640, 360))) for f in frames_at(options.video, times)]
    quick = encoder.image_stream(quick=True)
    contenders: dict[str, Embed] = {
        "tcjax": encoder.encode_images,
        "tcjax, as it indexes": lambda frames: np.concatenate(list(quick(map(encoder.resize, frames)))),
        **pytorch(options.encoder),
    }
    vectors = {name: embed(frames) for name, embed in contenders.items()}  # which also warms them up
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(options.rounds):
        for name, embed in contenders.items():
            start = time.perf_counter()
            embed(frames)
            rates[name].append(len(frames) / (time.perf_counter() - start))

    print(f"{options.encoder}; {hardware()}\n")
    print("| | frames a second, median | range | least cosine with tcjax |\n|---|--:|--:|--:|")
    cosines = {name: np.vecdot(own, vectors["tcjax"]).min() for name, own in vectors.items()}
    for name, own in rates.items():
        spread = f"{min(own):.2f} to {max(own):.2f}"
        print(f"| {name} | {statistics.median(own):.2f} | {spread} | {cosines[name]:.4f} |")
    if not np.min(list(cosines.values())) > 0.99:
        raise AssertionError("the embeddings disagree")

    source, _ = (options.video, file_digest(options.video)), encoder.name
    start = time.process_time()
    list(video_tracks([source], encoder, DEFAULT_CLIP_SECONDS, lambda rows: None, STRIDE))
    print(f"\nIndexing takes {60 * (time.process_time() - start) / duration:.1f} CPU minutes an hour.")


if __name__ == "__main__":
    main()
