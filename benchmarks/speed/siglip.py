"""SigLIP's frames a second, beside transformers on PyTorch with the same weights, in float32.

Both go from 640 × 360 RGB frames to unit vectors, resizing included, and take turns in one process.

    python -m benchmarks.speed.siglip [--encoder NAME] [--frames N] [--rounds N] [--torch-batch N ...]
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable

import jax
import numpy as np

from benchmarks.measure import hardware, peer
from tcjax import runtime
from tcjax.pretrained.siglip_encoder import DEFAULT_SIGLIP, SiglipEncoder

Embed = Callable[[list[np.ndarray]], np.ndarray]


def pytorch(name: str, batch_sizes: list[int]) -> dict[str, Embed]:
    if not ((torch := peer("torch")) and (transformers := peer("transformers"))):
        return {}
    device = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"
    processor = transformers.SiglipImageProcessorPil.from_pretrained(name)
    model = transformers.SiglipModel.from_pretrained(name).vision_model.to(device)

    @torch.inference_mode()
    def embed(size: int, frames: list[np.ndarray]) -> np.ndarray:
        batches = (processor(frames[i : i + size], return_tensors="pt") for i in range(0, len(frames), size))
        vectors = torch.cat([model(**batch.to(device)).pooler_output for batch in batches])
        return torch.nn.functional.normalize(vectors).cpu().numpy()

    title = f"PyTorch {torch.__version__} on {device}"
    return {f"{title}, batches of {size}": functools.partial(embed, size) for size in batch_sizes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--encoder", default=DEFAULT_SIGLIP)
    parser.add_argument("--frames", type=int, default=16, help="in one turn; use 256 on an accelerator")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--torch-batch", type=int, nargs="+", default=[4, 16])
    options = parser.parse_args()

    runtime.keep_freed_memory()  # as the commands do; PyTorch gains by it too
    frames = list(np.random.default_rng(0).integers(0, 256, (options.frames, 360, 640, 3), np.uint8))
    contenders = {"tcjax": SiglipEncoder(options.encoder).encode_images}
    contenders |= pytorch(options.encoder, options.torch_batch)
    vectors = {name: embed(frames) for name, embed in contenders.items()}  # which also warms them up
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(options.rounds):
        for name, embed in contenders.items():
            start = time.perf_counter()
            embed(frames)
            rates[name].append(len(frames) / (time.perf_counter() - start))

    print(f"{options.encoder}; {hardware()}\n")
    print("| | frames a second, median | range | 1 - cosine with tcjax, worst |\n|---|--:|--:|--:|")
    gaps = {name: np.square(own - vectors["tcjax"]).sum(1).max() / 2 for name, own in vectors.items()}
    for name, own in rates.items():
        gap = f"{gaps[name]:.0e}" if name != "tcjax" else ""
        print(f"| {name} | {statistics.median(own):.2f} | {min(own):.2f} to {max(own):.2f} | {gap} |")
    if not np.max(list(gaps.values())) < 1e-4:
        raise AssertionError("the embeddings disagree")


if __name__ == "__main__":
    main()
