"""A chat server that answers from the frames it is sent, and coloured videos with CON probes to ask about."""

import base64
import contextlib
import http.server
import io
import itertools
import json
import re
import threading
import time

import av
import numpy as np
from PIL import Image

from tests.colours import COLOURS, write_colours

FAULTS = ("drop", 429, "error in a 200", 503, 529)


def write_benchmark(root, videos):
    """Red shows for 4 s and later green does, at other times in each video. Returns the CON file."""
    entries = {}
    (root / "videos").mkdir()
    for number in range(videos):
        lead = number % 3
        stretches = ("grey", lead), ("red", 4), ("grey", 3 - lead), ("green", 4), ("grey", 5)
        write_colours(root / "videos" / f"v{number}.mp4", *stretches)
        probes = [
            {
                "A": [f"{colour} is seen", f"there is {colour}"],
                "M": ["blue shows", "yellow shows"],
                "C": {"Y": [f"Is it {colour}?"], "N": ["Is it blue?"]},
            }
            for colour in ("red", "green")
        ]
        entries[f"v{number}"] = {
            "duration": 16,
            "sentences": ["red shows", "green shows"],
            "timestamps": [[lead, lead + 4], [7, 11]],
            "shifted_timestamps": [[12, 16], [0, 4]],
            "consistency_annotations": probes,
        }
    (root / "con.json").write_text(json.dumps(entries))
    return root / "con.json"


def answer(prompt, seen):
    """From the time and the colour of each frame alone."""
    colour = re.search("|".join(COLOURS), prompt)[0]
    times, step = [time for time, own in seen if own == colour], seen[1][0] - seen[0][0]
    if span := re.search(r"from ([\d.]+) to ([\d.]+) seconds", prompt):
        happens = any(float(span[1]) <= time <= float(span[2]) for time in times)
        return "Yes." if happens != bool(re.search("' (absent|missing|not) ", prompt)) else "No."
    return f"<think>From 0 to 1?</think>{times[0] - step / 2:.2f} - {times[-1] + step / 2:.2f} seconds"


def colour_of(frame):
    return min(COLOURS, key=lambda name: np.abs(np.asarray(frame)[0, 0] - np.array(COLOURS[name])).sum())


class MockServer(http.server.ThreadingHTTPServer):
    """`script` sees each request's prompt and body, and may give a fault, or a status and a body, for it."""

    request_queue_size = 256

    def __init__(self, seconds=0.0, keeps=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}/v1"
        self.seconds, self.keeps, self.script = seconds, keeps, lambda prompt, body: None
        self.requests, self.count, self.busy, self.busiest = [], 0, 0, 0
        self.lock, self._colours = threading.Lock(), {}

    @contextlib.contextmanager
    def running(self):
        with self:
            threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
            yield self
            self.shutdown()

    def fail_once_each(self, every):
        """Every so many questions meet one fault, the first time that they are asked."""
        faults, asked = (
            itertools.cycle([f for fault in FAULTS for f in (fault, *[None] * (every - 1))]),
            set(),
        )

        def script(prompt, body):
            with self.lock:
                is_new = (key := json.dumps(body)) not in asked
                asked.add(key)
                return next(faults) if is_new else None

        self.script = script

    def seen(self, parts):
        if video := next((part["video_url"]["url"] for part in parts if "video_url" in part), None):
            with av.open(_content(video)) as file:
                frames = list(file.decode(video=0))
            return [(frame.time + frames[1].time / 2, colour_of(frame.to_image())) for frame in frames]
        pairs = [(a["text"], b["image_url"]["url"]) for a, b in itertools.pairwise(parts) if "image_url" in b]
        for _, url in pairs:
            self._colours[url] = self._colours.get(url) or colour_of(Image.open(_content(url)))
        return [(float(re.search(r"[\d.]+", text)[0]), self._colours[url]) for text, url in pairs]


def completion(text, ending="stop"):
    return {"choices": [{"message": {"content": text}, "finish_reason": ending}]}


def _content(url):
    return io.BytesIO(base64.b64decode(url.partition(",")[2]))


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        parts = body["messages"][-1]["content"]
        with server.lock:
            server.requests += [body] * server.keeps
            server.count, server.busy = server.count + 1, server.busy + 1
            server.busiest = max(server.busiest, server.busy)
        time.sleep(server.seconds)
        reply = server.script(prompt := parts[-1]["text"], body)
        reply = reply or (200, completion(answer(prompt, server.seen(parts))))
        with server.lock:
            server.busy -= 1
        if reply == "drop":
            return
        if not isinstance(reply, tuple):
            reply = reply if isinstance(reply, int) else 200, {"error": {"message": "busy"}}
        self.send_response(reply[0])
        self.send_header("Retry-After", "0.001")
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(reply[1]).encode())

    def log_message(self, *_):
        pass
