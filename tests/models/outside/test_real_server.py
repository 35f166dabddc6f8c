"""`transformers serve` with SmolVLM2, started here."""

import json
import socket
import subprocess
import sys
import time

import pytest

from tcjax.cli import main
from tests.models.outside.mock_server import write_benchmark

pytestmark = pytest.mark.reference

SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """The model is a copy whose processor does not cut each frame into 17 tiles, to spare the CPU."""
    import transformers

    folder = tmp_path_factory.mktemp("smolvlm")
    transformers.AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False).save_pretrained(folder)
    transformers.AutoModelForImageTextToText.from_pretrained(SMOLVLM).save_pretrained(folder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    with subprocess.Popen([sys.executable, "-m", "transformers.cli.transformers", "serve", *flags]) as server:
        try:
            while True:
                assert server.poll() is None, "the server has stopped"
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.5)
            yield ["--llm", f"http://127.0.0.1:{port}/v1", "--llm-model", str(folder), "--workers", "2"]
        finally:
            server.kill()


def test_it_sees_the_frames(address, screens, capsys):
    question = "What color is the image?"
    for name, colour in (("v0", "green"), ("v1", "red")):
        assert (
            main(
                [
                    "ask",
                    f"{screens}/{name}.mp4",
                    question,
                    *address,
                    "--max-frames",
                    "1",
                    "--max-new-tokens",
                    "16",
                ]
            )
            == 0
        )
        assert colour in capsys.readouterr().out.lower()


def test_every_question_about_a_few_videos_gets_a_reply(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entries = json.loads(write_benchmark(tmp_path, 3).read_text())
    for entry in entries.values():
        entry |= {name: entry[name][:1] for name in ("sentences", "timestamps", "shifted_timestamps")}
        entry["consistency_annotations"] = [{"A": ["red is seen"]}]
    (tmp_path / "con.json").write_text(json.dumps(entries))
    flags = "--max-frames 2 --max-new-tokens 24 --prompts con --probe-all"
    flags += " --save-predictions p.jsonl --json s.json"
    assert main(["eval", *address, "--annotations", "con.json", "--videos", "videos", *flags.split()]) == 0
    assert json.loads((tmp_path / "s.json").read_text())["counts"]["failed"] == 0
    records = [json.loads(line) for line in (tmp_path / "p.jsonl").read_text().splitlines()]
    assert [bool(r["prediction"]["qa"]["a"] and r["shifted"]["qa"]["a"]) for r in records] == [True] * 3
