"""Runs and data at gs:// URLs, against an emulator on loopback."""

import json
import socket
from pathlib import Path

import pytest

pytestmark = pytest.mark.reference

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def bucket(folders, tmp_path_factory):
    """A client for the bucket, and the environment in which every Google library talks only to it."""
    import gcsfs

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = folders(lambda _: [Path(__file__).with_name("bucket.py"), port]).start()

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    server.wait_for(listening)
    address = f"127.0.0.1:{port}"
    environment = dict.fromkeys(["STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"], f"http://{address}")
    environment |= dict.fromkeys(["GCE_METADATA_ROOT", "GCE_METADATA_HOST", "GCE_METADATA_IP"], address)
    environment |= {"NO_GCE_CHECK": "true", "FSSPEC_GCS_TOKEN": "anon"}
    environment |= {"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false", "TENSORSTORE_GCS_BACKEND": "gcs"}
    client = gcsfs.core.GCSFileSystem(token="anon", endpoint_url=f"http://{address}", cache_timeout=0)
    return client, environment


def test_a_run_resumes_on_two_other_machines(bucket, folders, unbroken, tmp_path):
    client, environment = bucket
    run = folders(path="gs://bucket/run")
    run.start("--nan-at", 23, environment={**environment, "TCJAX_CACHE": str(tmp_path / "a")}).finish(2)
    first, second = run.start_two(environment={**environment, "TCJAX_CACHE": str(tmp_path / "b")})
    assert "Resuming from step 20" in first.finish()
    second.finish()
    assert sorted(client.ls("bucket/run/latest")) == ["bucket/run/latest/35", "bucket/run/latest/40"]
    log = [json.loads(line) for line in client.cat("bucket/run/log.jsonl").splitlines()]
    assert [line["loss"] for line in log] == pytest.approx([line["loss"] for line in unbroken.log()], 1e-4)


def test_a_grounder_trains_and_is_scored_in_the_bucket(bucket, folders, lamp_data):
    client, environment = bucket
    client.put(str(lamp_data), "bucket/lamps", recursive=True)
    recipe = ["gs://bucket/lamps/recipe.toml", "--data.root", "gs://bucket/lamps", "--train.steps", 2]
    training = folders(lambda out: [ROOT / "train.py", *recipe, "--out", out], "gs://bucket/grounder")
    training.start(environment=environment).finish()
    scoring = folders(lambda out: [ROOT / "eval.py", "--run", out], "gs://bucket/grounder")
    scoring.start("--json", "gs://bucket/scores.json", environment=environment).finish()
    validated = json.loads(client.cat("bucket/grounder/log.jsonl").splitlines()[-1])
    assert json.loads(client.cat("bucket/scores.json"))["miou"] == validated["validation/miou"]
