import json

import huggingface_hub.constants
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tcjax.errors import InputError
from tcjax.pretrained import hub

WEIGHT = np.arange(24, dtype=np.float32).reshape(6, 4)


def write_shards(folder):
    (folder / "unet").mkdir(parents=True)
    save_file({"block.linear.weight": WEIGHT.astype(ml_dtypes.bfloat16)}, folder / "unet/model-1.safetensors")
    save_file({"block.linear.bias": np.ones(6, np.float16)}, folder / "unet/model-2.safetensors")
    shards = {"block.linear.weight": "model-1.safetensors", "block.linear.bias": "model-2.safetensors"}
    (folder / "unet/model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return folder


def test_shards_in_a_subfolder_read_as_one_checkpoint(tmp_path):
    block = hub.weights(write_shards(tmp_path), "unet/model").under("block")
    assert block.names == ["linear.weight", "linear.bias"]
    params = block.dense("linear", 4, (2, 3))
    assert params["kernel"].dtype == params["bias"].dtype == np.float32
    np.testing.assert_array_equal(params["kernel"], WEIGHT.T.reshape(4, 2, 3))
    assert block.astype(ml_dtypes.bfloat16).read("linear.bias").dtype == ml_dtypes.bfloat16


def test_each_fault_is_named(tmp_path):
    block = hub.weights(write_shards(tmp_path), "unet/model").under("block")
    with pytest.raises(InputError, match=r"the tensor 'block\.norm\.weight' is missing"):
        block.norm("norm", 4)
    with pytest.raises(
        InputError, match=r"model-1\.safetensors: .* \(6, 4\), but the config implies \(6, 5\)"
    ):
        block.dense("linear", 5, 6)
    shard = tmp_path / "unet/model-2.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"model-2\.safetensors: damaged"):
        hub.weights(tmp_path, "unet/model")
    shard.unlink()
    with pytest.raises(InputError, match=r"has no unet/model-2\.safetensors"):
        hub.weights(tmp_path, "unet/model")
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        hub.weights(tmp_path)


@pytest.mark.parametrize("index", ['{"weight_map": {"a": "../other.safetensors"}}', "[]", "{"])
def test_a_bad_index_is_refused(tmp_path, index):
    (tmp_path / "model.safetensors.index.json").write_text(index)
    with pytest.raises(InputError, match="not an index of shards"):
        hub.weights(tmp_path)


def test_the_hub_is_asked_only_for_what_its_cache_lacks(tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise RuntimeError("the connection dropped\nand a long explanation")

    repository = tmp_path / "models--someone--model"
    write_shards(repository / "snapshots" / "abc")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline)
    assert "block.linear.bias" in hub.weights("someone/model", "unet/model")
    with pytest.raises(InputError, match=r"^someone/model: .* downloaded: the connection dropped$"):
        hub.model_folder("someone/model", ["config.json"])
