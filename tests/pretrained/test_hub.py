"""What the hub's refusals are reported as, against a local stand-in for it."""

import http.server
import threading

import pytest
from huggingface_hub import constants, hf_api

from tcjax.errors import InputError
from tcjax.loading import load

ANSWERS = {
    "gated": (401, "GatedRepo"),
    "absent": (401, "RepoNotFound"),
    "busy": (429, ""),
    "barred": (403, ""),
}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, code = next(answer for word, answer in ANSWERS.items() if word in self.path)
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings = {"ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path)}
        for name, value in (
            settings | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}
        ).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(hf_api.api, "endpoint", settings["ENDPOINT"])
        monkeypatch.setattr(
            constants,
            "HUGGINGFACE_CO_URL_TEMPLATE",
            settings["ENDPOINT"] + "/{repo_id}/resolve/{revision}/{filename}",
        )
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lab/gated", "the model is gated"),
        ("rnus/absent", "no such folder, nor a model .* no model of that name"),
        ("lab/barred", "forbidden .status 403.; check what"),
        ("lab/busy", "limits the rate"),
    ],
)
def test_the_true_cause_is_named(hub, name, cause):
    with pytest.raises(InputError, match=cause):
        load(name)


def test_no_network(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(InputError, match="the hub cannot be reached"):
        load("lab/absent")
