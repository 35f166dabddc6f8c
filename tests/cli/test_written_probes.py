"""`tcjax probes con`, against a function and against a local stand-in for a chat server."""

import http.server
import json
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from tcjax.cli import main
from tcjax.data.annotations import Probes, read_annotations
from tcjax.data.written_probes import read_reply
from tcjax.errors import InputError

COMMAND = "probes con labels.txt --durations lengths.csv --out con.json --llm"


def reply(prompt):
    sentence = prompt.split("\n\n")[1]
    lists = {
        "rephrasings": [f"Indeed {sentence}"],
        "false_sentences": [f"Never {sentence}", f"Never ever {sentence}"],
        "yes_questions": ["Is it?"],
        "no_questions": ["Is it not?"],
    }
    return f"<think>{{hm}}</think>Sure:\n```json\n{json.dumps(lists)}\n```"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    Path("labels.txt").write_text("".join(f"v{n % 2} {n} {n + 3}##Event {n % 10}\n" for n in range(12)))
    Path("lengths.csv").write_text("id,length\nv0,60\nv1,60")


@pytest.fixture
def server():
    """Answers with each of `statuses` in turn, and then with 200."""
    state = SimpleNamespace(statuses=[], requests=[], replies={})

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.requests.append((self.path, self.headers["Authorization"], body["model"]))
            prompt, status = body["messages"][0]["content"], state.statuses.pop(0) if state.statuses else 200
            answer = {"choices": [{"message": {"content": [{"type": "text", "text": reply(prompt)}]}}]}
            status, answer = next(
                (own for text, own in state.replies.items() if text in prompt), (status, answer)
            )
            if status is None:
                return  # a dropped connection
            self.send_response(422 if "seed" in body else 200 if status == "error" else status)
            self.send_header("Retry-After", "0.001")
            self.end_headers()
            self.wfile.write(json.dumps({"error": "busy"} if status == "error" else answer).encode())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        state.command = f"{COMMAND} http://127.0.0.1:{running.server_port}/v1 --llm-model tiny".split()
        yield state
        running.shutdown()


def test_a_server_writes_a_con_file_that_is_marked_and_judged(server, capsys):
    server.statuses = [429, 503]
    assert main(server.command) == 0
    assert server.requests == [("/v1/chat/completions", "Bearer made-up", "tiny")] * (10 + 2)
    annotations, shown = read_annotations("con.json"), capsys.readouterr()
    assert (annotations.format, annotations.probe_writer) == ("CON", "tiny")
    assert all(query.probes.rephrasings == (f"Indeed {query.sentence}",) for query in annotations.queries)
    assert json.loads(Path("con.json").read_text())["v0"]["probe_labels"] == "model-labelled"
    assert "Text only, H-Verify: 100.0% right without the video; the commoner answer gets 50.0%" in shown.out
    assert "the H-Verify probes are weak" in shown.err
    Path("guess.csv").write_text("video,sentence,start,end\nv0,Event 0,0,3")
    assert main(["eval", "--annotations", "con.json", "--predictions", "guess.csv"]) == 0
    assert "The probes are model-labelled, by tiny." in capsys.readouterr().out


def test_a_refusal_is_named_and_the_same_command_resumes(server, capsys):
    server.statuses = [200] * 4 + [401]
    assert main([*server.command, "--workers", "1"]) == 2
    assert "status 401" in capsys.readouterr().err
    assert (main(server.command), len(server.requests)) == (0, 10 + 1)
    assert not Path("con.json.partial").exists()


def test_passing_faults_are_retried_and_a_refused_sentence_costs_no_other(server, capsys):
    server.statuses = [None, 529, "error"]
    cut_off = {"choices": [{"message": {"content": "{"}, "finish_reason": "length"}]}
    server.replies = {"Event 3": (400, {"error": "filtered"}), "Event 4": (200, cut_off)}
    assert main([word.replace("/v1", "/v1?api-version=1") for word in server.command]) == 0
    assert {path for path, *_ in server.requests} == {"/v1/chat/completions?api-version=1"}
    assert "2 sentences got no usable probes" in capsys.readouterr().err


@pytest.mark.parametrize("status", [200, 401])
def test_an_echo_of_the_key_is_never_shown(server, capsys, monkeypatch, status):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-" + "".join(f"{n:03}" for n in range(53)))
    server.replies = {"Event": (status, {"choices": [{"message": {"content": f"{key[:90]} {key}"}}]})}
    assert main(server.command) == 2
    shown = capsys.readouterr().err
    assert "[key]" in shown
    assert not any(key[start : start + 8] in shown for start in range(len(key) - 8))


def test_a_function_is_asked_again_and_what_stays_unusable_is_counted(monkeypatch, capsys):
    def flaky(prompt):
        return reply(prompt) if "could not be used" in prompt and "Event 3" not in prompt else "Sorry."

    monkeypatch.setitem(sys.modules, "writer", SimpleNamespace(flaky=flaky, mute=lambda prompt: None))
    assert main(f"{COMMAND} writer:mute".split()) == 2
    assert "writer:mute gives no usable probes" in capsys.readouterr().err
    assert main(f"{COMMAND} writer:flaky".split()) == 0
    assert "1 sentences got no usable probes" in capsys.readouterr().err
    assert [q.sentence for q in read_annotations("con.json").queries if not q.probes.rephrasings] == [
        "Event 3"
    ]


def test_probes_that_repeat_the_sentence_or_contradict_each_other_are_not_kept():
    entry = {"A": ["He sits.", "He sat", "Both"], "M": ["both", "He runs"], "C": {"Y": ["y?"], "N": ["n?"]}}
    assert read_reply(json.dumps(entry), "he sits") == Probes(("He sat",), ("He runs",), ("y?",), ("n?",))
    with pytest.raises(InputError, match="'false_sentences' holds nothing new"):
        read_reply(json.dumps(entry | {"M": ["he sits"]}), "he sits")
