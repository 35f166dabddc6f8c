"""Served models, against a mock that knows only the frames and times that it is sent."""

import itertools
import json
import re
import threading
from pathlib import Path

import pytest
from PIL import Image

import tcjax
from tcjax.cli import main
from tcjax.data.annotations import read_annotations
from tcjax.evaluation import evaluate, score_predictions
from tcjax.media import video_files
from tests.models.outside.mock_server import MockServer, _content, completion, write_benchmark

PROBES = ("rephrased", "shifted", "holistic", "compositional")
VIDEOS, QUESTIONS = 2, 2 * (1 + 2 + 1 + 5 + 2)  # for each video


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_benchmark(tmp_path_factory.mktemp("served"), VIDEOS).parent


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("TCJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tcjax.models.outside.server._FIRST_WAIT_SECONDS", 0)
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0)
    monkeypatch.setattr("tcjax.cli.model_options.use_compilation_cache_if_needed", lambda: None)
    with MockServer().running() as running:
        running.flags = ["--llm", running.address, "--llm-model", "mock", "--max-frames", "16"]
        yield running


@pytest.fixture
def scores(server, data):
    def run(*flags, status=0):
        files = ["--annotations", f"{data}/con.json", "--videos", f"{data}/videos", "--json", "s.json"]
        assert main(["eval", *server.flags, *files, *flags]) == status
        return status or json.loads(Path("s.json").read_text())

    return run


def all_five(result):
    return [result["con"]["ground"], *(result["con"][kind]["absolute"] for kind in PROBES)]


def prompts(server):
    return [body["messages"][-1]["content"][-1]["text"] for body in server.requests]


def test_a_server_that_keeps_failing_still_scores_100_on_all_five(server, scores, capsys, monkeypatch):
    decoded, decode = [], video_files.read_frames
    monkeypatch.setattr(video_files, "read_frames", lambda *given: decoded.append(0) or decode(*given))
    server.fail_once_each(4)
    result = scores("--prompts", "con", "--system", "Be brief.", "--frame-size", "32")
    assert all_five(result) == [100] * 5
    assert not any(result["counts"][name] for name in ("failed", "cut_off", "unparsed", "empty"))
    assert server.count == VIDEOS * QUESTIONS * 5 // 4
    announced = (
        f"4 to 44 requests, each with at most 16 frames (at most 704 in all), to mock at {server.address}"
    )
    assert announced in capsys.readouterr().err

    openings = {
        json.dumps([body["messages"][0], body["messages"][1]["content"][:-1]]) for body in server.requests
    }
    assert len(decoded) == VIDEOS * 3 >= len(openings) > VIDEOS
    system, question = server.requests[0]["messages"]
    assert system == {"role": "system", "content": "Be brief."}
    assert Image.open(_content(question["content"][2]["image_url"]["url"])).size == (32, 18)
    assert "Is it red from 0.0 to 4.0 seconds in the video? Please answer with 'Yes' or 'No'." in prompts(
        server
    )
    assert (
        result["provenance"]["model"].items()
        >= {"name": "mock", "llm": server.address, "prompts": "con"}.items()
    )


def test_as_many_requests_are_out_as_there_are_workers_and_no_more(server, scores):
    together = threading.Barrier(3, timeout=60)
    turns = itertools.count()

    def meet(prompt, body):
        if next(turns) < 3:
            together.wait()

    server.script = meet
    assert all_five(scores("--workers", "3")) == [100] * 5
    assert server.busiest == 3


@pytest.mark.parametrize("flags", [("--save-predictions", "p.jsonl"), ()])
def test_lost_replies_are_counted_and_only_they_are_asked_again(server, scores, capsys, flags):
    lost = {
        "'red shows' .* from 1.0": (400, {"error": "filtered"}),
        "from 1.0 to 5.0 seconds. Is it red": "error in a 200",
        "from 1.0 to 5.0 seconds. Is it blue": (200, completion("No, wait", "length")),
    }
    server.script = lambda prompt, body: next(
        (own for text, own in lost.items() if re.search(text, prompt)), None
    )
    first = scores(*flags)
    for counts in (first["counts"], (score_predictions("p.jsonl") if flags else first)["counts"]):
        assert (counts["failed"], counts["cut_off"], counts["unparsed"]) == (2, 1, 0)
    out, err = capsys.readouterr()
    assert "Requests that failed, counted as misses: 2" in out
    assert "Lost replies: 3, such as [failed]" in err

    server.count, lost = 0, {}
    assert all_five(scores(*flags, "--max-new-tokens", "9000")) == [100] * 5
    assert server.count == 3
    assert not list(Path().rglob("*.partial"))


def test_videos_that_are_always_refused_do_not_stop_a_resume(server, scores, monkeypatch):
    server.script = lambda prompt, body: 400 if server.count <= 2 else None
    assert scores("--workers", "1")["counts"]["failed"] == 2
    monkeypatch.setattr("tcjax.evaluation.running._GIVE_UP_AFTER", 0)
    server.script = lambda prompt, body: 400
    assert scores("--workers", "1")["counts"]["failed"] == 2


def test_a_model_to_compare_with_is_loaded_before_any_request(server, scores):
    scores("--compare", "./no/such/run", status=2)
    assert server.count == 0


@pytest.mark.parametrize(("key", "query"), [("sk-123", ""), ("", "?key=abcdefghijkl")])
def test_short_keys_and_those_in_the_address_are_not_shown(server, data, monkeypatch, key, query):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    server.script = lambda prompt, body: (401, {"error": f"bad: {key}{query}"})
    with pytest.raises(tcjax.InputError, match=r'bad: (\?key=)?\[key\]"'):
        tcjax.load(llm=server.address + query, llm_model="mock").ask(data / "videos/v1.mp4", ["What?"])


def test_a_dummy_key_leaves_replies_alone(server, data, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-no-key-required")
    server.script = lambda prompt, body: (200, completion("None is required."))
    model = tcjax.load(llm=server.address, llm_model="mock")
    assert model.ask(data / "videos/v1.mp4", ["What?"]) == ["None is required."]


def test_a_refused_sentence_or_an_impossible_span_costs_no_other(server, data, capsys):
    replies = {"reversed": "from 12 to 4 seconds", "late": "100 - 120 seconds", "long": "9 - 99 seconds"}
    replies = {word: (200, completion(text)) for word, text in replies.items()} | {"refused": 400}
    server.script = lambda prompt, body: next(
        (own for word, own in replies.items() if f"'{word}'" in prompt), None
    )
    words = [f"{data}/videos/v1.mp4", "red shows", *replies, *server.flags, "--json", "--srt", "found.srt"]
    assert main(["ground", *words]) == 0
    out, err = capsys.readouterr()
    found = [[(own["start"], own["end"]) for own in entry["occurrences"]] for entry in json.loads(out)]
    assert found == [[(1, 5)], [], [], [(9, 16)], []]
    assert "status 400" in err


def test_a_refused_key_stops_the_run_is_not_shown_and_the_same_command_resumes(
    server, scores, capsys, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-abcdefghijklmnop")
    server.script = lambda prompt, body: (401, {"error": key}) if server.count > QUESTIONS else None
    scores("--workers", "1", status=2)
    err = capsys.readouterr().err
    assert ("status 401" in err, "with the key in OPENAI_API_KEY" in err, key[3:] in err) == (
        True,
        True,
        False,
    )
    server.count, server.script = 0, lambda prompt, body: None
    assert all_five(scores()) == [100] * 5
    assert server.count == (VIDEOS - 1) * QUESTIONS


@pytest.mark.parametrize(
    ("reply", "message"),
    [((400, {"error": "at most 1 image"}), "no reply about 2 videos in a row"), (307, "status 307")],
)
def test_a_server_that_answers_nothing_gives_no_scores(server, scores, capsys, reply, message):
    server.script = lambda prompt, body: reply
    scores(status=2)
    assert message in capsys.readouterr().err
    assert server.count <= 2 * VIDEOS


def test_misses_are_probed_only_on_request_which_changes_no_score(server, scores):
    server.script = lambda prompt, body: (
        (200, completion("5 - 9 seconds")) if "does 'green shows'" in prompt else None
    )
    usual, asked = scores(), server.count
    assert (usual["con"]["ground"], asked) == (50, VIDEOS * (QUESTIONS // 2 + 1))
    assert scores("--probe-all", "--save-predictions", "all.jsonl")["con"] == usual["con"]
    assert server.count - asked == VIDEOS * QUESTIONS
    lower = score_predictions("all.jsonl", iou_threshold=0.3)["con"]
    assert (lower["ground"], lower["shifted"]["relative"]) == (50, 50)
    assert scores("--iou-threshold", "0.3")["con"] == lower


def test_a_file_is_sent_on_request_with_its_shift(server, data):
    model, annotations = (
        tcjax.load(llm=server.address, llm_model="mock", send_video=True),
        read_annotations(data / "con.json"),
    )
    annotations.queries[1:] = []
    assert all_five(evaluate(model, annotations, videos=data / "videos")) == [100] * 5
    assert {part["type"] for body in server.requests for part in body["messages"][0]["content"]} == {
        "video_url",
        "text",
    }


def test_ground_verify_and_ask_adapt_to_a_reasoning_model(server, data, capsys):
    def strict(prompt, body):
        odd = body.keys() & {"max_tokens", "temperature"}
        return (400, {"error": f"Unsupported parameter: '{min(odd)}'"}) if odd else None

    def printed(command, *words, status=0):
        assert main([command, f"{data}/videos/v1.mp4", *words, *server.flags, "--json"]) == status
        out, err = capsys.readouterr()
        assert "Sending 1 request, each with 16 frames (16 in all), to mock" in err
        return err if status else json.loads(out)

    server.script = strict
    [found] = printed("ground", "red shows", "--llm-options", '{"reasoning_effort": "low"}')
    assert (found["start"], found["end"]) == (1, 5)
    assert server.requests[-1].keys() == {"model", "messages", "max_completion_tokens", "reasoning_effort"}
    assert printed("verify", "green shows", "7", "9")["present"] is True
    assert printed("ask", "When is it green?")[0]["answer"].endswith("7.00 - 11.00 seconds")
    server.script = lambda prompt, body: 400
    assert "status 400" in printed("ground", "red shows", status=2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model http://127.0.0.1:1/v1", "for a server, give --llm URL --llm-model NAME"),
        ("--run http://127.0.0.1:1/v1", "named by --llm URL --llm-model NAME"),
        ("--llm http://127.0.0.1:1/v1", "name the model there with --llm-model"),
        ("--llm localhost:1 --llm-model m", "expected an address such as"),
        ("--llm http://127.0.0.1:1/v1 --llm-model m", "m needs --videos"),
        ('--llm http://127.0.0.1:1/v1 --llm-model m --llm-options {"x":NaN}', "--llm-options"),
        ("--llm http://127.0.0.1:1/v1 --llm-model m --route", "m takes no --route"),
        ("--llm http://127.0.0.1:1/v1 --llm-model m --prompts cons", "nor one of the presets con,"),
    ],
)
def test_slips_are_named(data, capsys, flags, message):
    assert main(["eval", "--annotations", f"{data}/con.json", *flags.split()]) == 2
    assert message in capsys.readouterr().err
