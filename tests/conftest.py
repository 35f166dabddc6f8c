import gc
import importlib.metadata
import json
import logging
import os
import socket
from pathlib import Path

import filelock
import numpy as np
import pytest

from tcjax.cli import main

# The arrays are tiny, so nearly all of a test's time would go into optimising machine code.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# XLA's older code generator compiles in a third of the time. An unknown flag is fatal, so later releases go
# without it, and `make test-newest` thereby tests the operations under the default one.
if importlib.metadata.version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
# Every compiled program, however small, serves the other workers, subprocesses and later runs.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "compiled")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Importing and tracing make millions of objects that live on, and that each collection would walk again.
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Outside the reference tier, looking up any host but this one fails the test."""

    def loopback_only(host, *arguments, look_up=socket.getaddrinfo, **options):
        if host not in ("localhost", "127.0.0.1", "::1", None):
            pytest.fail(f"the network was used, to reach {host}")
        return look_up(host, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("reference"):
            patch.setattr(socket, "getaddrinfo", loopback_only)
        return (yield)


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory, worker_id):
    """A temporary folder that parallel workers share."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(scope="session", autouse=True)
def _private_cache(common_folder):
    """Tests neither read nor write the user's cache."""
    os.environ["TCJAX_CACHE"] = str(common_folder / "cache")


@pytest.fixture(scope="session")
def shared_data():
    """The public data sets, which may not be committed."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the public data is not at {folder}")
    return folder


_COLOURS = ("red", "green", "blue", "white")
_TINY_RECIPE = """
version = 2
task = "closed_set"

[data]
clip_seconds = 2.0
sentences_per_video = 3
text_variants = 8

[model]
text_encoder = "words"
embedding_width = 16
width = 16
heads = 2
window = 4
head_layers = 2
feature_noise = 0.2
text_noise = 0.0
curve_noise = 0.5

[train]
steps = 160
batch_size = 8
learning_rate = 1e-2
log_every = 1
checkpoint_every = 80
validate_every = 80
"""


_OPEN_RECIPE = """
version = 2
task = "open_vocabulary"

[data]
clip_seconds = 2.0
text_variants = 4
fill = 0.1

[model]
text_encoder = "words"
tokens = 2
width = 16
tower_width = 8
text_noise = 0.2

[loss]
bridge = 0.1
tcas = 0.1

[train]
steps = 200
batch_size = 8
learning_rate = 1e-2
checkpoint_every = 200
validate_every = 200
"""


def _lamp_features(clips, lamps, seed=0):
    """Two-second rows of noise in which a lamp's column is lit during its span."""
    rows = np.random.default_rng(seed).normal(0, 0.1, (clips, 6)).astype(np.float32)
    for colour, (start, end) in lamps.items():
        rows[int(start // 2) : int(-(-end // 2)), _COLOURS.index(colour)] += 1
    return rows


@pytest.fixture(scope="session")
def lamp_features():
    return _lamp_features


@pytest.fixture(scope="session")
def lamp_data(tmp_path_factory):
    """A data set that is learned in seconds, with its recipe. Copy it before changing it."""
    root, rng = tmp_path_factory.mktemp("lamps"), np.random.default_rng(0)
    (root / "features").mkdir()
    (root / "recipe.toml").write_text(_TINY_RECIPE)
    (root / "open.toml").write_text(_OPEN_RECIPE)
    for split, count in (("train", 24), ("val", 4)):
        entries = {}
        for index in range(count):
            starts = 32 * np.arange(3) + 2 * rng.integers(0, 6, 3)
            spans = np.stack([starts, starts + 2 * rng.integers(2, 11, 3)], axis=1).tolist()
            lamps = dict(zip(rng.permutation(_COLOURS).tolist(), spans, strict=False))
            np.save(root / "features" / f"{split}{index}", _lamp_features(48, lamps, rng))
            sentences = [f"the {colour} lamp" for colour in lamps]
            entries[f"{split}{index}"] = {"duration": 96, "timestamps": spans, "sentences": sentences}
        (root / f"{split}.json").write_text(json.dumps(entries))
    return root


@pytest.fixture(scope="session")
def train_command(lamp_data):
    def command(out, *flags, root=lamp_data, recipe="recipe.toml"):
        return ["train", str(root / recipe), "--data.root", str(root), "--out", str(out), *flags]

    return command


def _trained_once(command, out, **options):
    with filelock.FileLock(out.with_suffix(".lock")):
        if not out.exists():
            assert main(command(out, **options)) == 0
    return out


@pytest.fixture(scope="session")
def lamp_run(train_command, common_folder):
    """A finished closed-set run on `lamp_data`. Copy it before changing it."""
    return _trained_once(train_command, common_folder / "lamps")


@pytest.fixture(scope="session")
def open_run(train_command, common_folder):
    """The same for the open-vocabulary grounder."""
    return _trained_once(train_command, common_folder / "open", recipe="open.toml")


@pytest.fixture(autouse=True)
def _logs_reach_caplog():
    """A command keeps its messages from the root logger, where pytest listens."""
    logging.getLogger("tcjax").propagate = True
