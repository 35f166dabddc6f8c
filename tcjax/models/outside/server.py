"""A language model behind an OpenAI-compatible address, such as vLLM's, llama.cpp's or a vendor's."""

import json
import logging
import os
import re
import threading
import time
import urllib.parse
from typing import Any

from tcjax.errors import InputError
from tcjax.io.fields import MAX_CHARACTERS, Record
from tcjax.timeline.replies import CUT_OFF, FAILED, NoReply

KEY_VARIABLE = "OPENAI_API_KEY"
WORKERS = 4

_RETRIES, _TIMEOUT_SECONDS = 6, 600
_FIRST_WAIT_SECONDS = 0.25
_ABOUT_THE_PROMPT = (400, 408, 413, 422)
# Characters in a row that count as showing a secret. A reply needs more, since a dummy key may be words.
_IN_AN_ERROR, _IN_A_REPLY = 8, 16
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# Reasoning models refuse some options. Each is then sent under its other name, or not at all.
_FALLBACKS = {"max_tokens": "max_completion_tokens", "temperature": None}
_UNSUPPORTED = re.compile("unsupported|not support", re.IGNORECASE)

_logger = logging.getLogger(__name__)


def is_address(text: object) -> bool:
    return str(text).lower().startswith(("http:/", "https:/"))


class ChatServer:
    """`address` is what precedes `/chat/completions`, and often ends in `/v1`.

    The key, which is read from the environment, goes to that address alone: no redirect is followed, and no
    proxy is used for this machine. Nothing that comes back shows it.

    Attributes:
        address: Without a password or a query, so it may be shown.
        workers: The most requests that are out at once, from all threads together.
    """

    def __init__(self, address: str, model: str | None, workers: int | None = None) -> None:
        import openai

        try:
            url = urllib.parse.urlsplit(address)
            if not (is_address(address) and url.hostname and url.port != 0):
                raise ValueError
        except ValueError:
            raise InputError("--llm: expected an address such as http://localhost:8000/v1") from None
        base = url._replace(query="", path=url.path.rstrip("/").removesuffix("/chat/completions"))
        self.address = base._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
        if not model:
            raise InputError(f"--llm {self.address}: name the model there with --llm-model")
        self.model, self.workers = model, workers or WORKERS
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch("[!-~]*", self._key):
            raise InputError(f"the key in {KEY_VARIABLE} is malformed")
        query = dict(urllib.parse.parse_qsl(url.query))
        long_values = [value for value in query.values() if len(value) >= _IN_AN_ERROR]
        self._secrets = list(filter(None, [self._key, url.password, *long_values]))
        self._slots, self._refused = threading.Semaphore(self.workers), set[str]()
        self._client = openai.OpenAI(
            base_url=base.geturl(),
            api_key=self._key or "none",
            default_query=query,
            max_retries=_RETRIES,
            timeout=_TIMEOUT_SECONDS,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, trust_env=url.hostname not in _LOOPBACK
            ),
        )

    def __call__(self, prompt: str) -> str:
        return self.reply([{"role": "user", "content": prompt}])

    def announce(self, requests: str) -> None:
        key = f", with the key in {KEY_VARIABLE}" * bool(self._key)
        _logger.info("Sending %s to %s at %s%s.", requests, self.model, self.address, key)

    def reply(self, messages: list[Record], **options: Any) -> str:
        """The model's words, after `CUT_OFF` if they met the token limit.

        Raises:
            NoReply: If the server refuses this prompt, or keeps failing on it.
            InputError: If it would refuse any other too.
        """
        with self._slots:
            for attempt in range(_RETRIES + 1):
                time.sleep(attempt and _FIRST_WAIT_SECONDS * 2 ** (attempt - 1))
                text, ending = _completion(body := self._post(messages, options))
                if ending == "content_filter":
                    raise NoReply(f"{FAILED} {self.address}: its content filter stopped the reply")
                if ending != "error":
                    secrets = [secret for secret in self._secrets if len(secret) >= _IN_AN_ERROR]
                    text = _without(secrets, text.strip()[len(CUT_OFF) + 1 - MAX_CHARACTERS :], _IN_A_REPLY)
                    return f"{CUT_OFF} {text}" if ending == "length" else text
        raise NoReply(f"{FAILED} {self.address}: not a chat completion: {self._shown(body)}")

    def _post(self, messages: list[Record], options: Record) -> str:
        """The client retries a dropped connection, a 429 and any 5xx, and honours `Retry-After`."""
        import openai

        names = {name: _FALLBACKS[name] if name in self._refused else name for name in options}
        sent = {new: options[name] for name, new in names.items() if new and options[name] is not None}
        try:
            # `chat.completions.create` would walk through every frame in Python, for every question.
            body = {**sent, "model": self.model, "messages": messages}
            return self._client.post("/chat/completions", body=body, cast_to=str)
        except openai.APIStatusError as error:
            status, said = error.status_code, error.response.text
            if refused := [n for n in _FALLBACKS if n in sent and n in said and _UNSUPPORTED.search(said)]:
                self._refused.update(refused)
                if "temperature" in refused:
                    _logger.warning("%s takes no temperature, so its answers may vary", self.model)
                return self._post(messages, options)
            hint = f"; the key is read from {KEY_VARIABLE}" * (status in (401, 403))
            cause = f"status {status}: {self._shown(said)}{hint}"
            is_general = status < 500 and status not in _ABOUT_THE_PROMPT
        except openai.APIError as error:
            cause = f"no answer: {self._shown(str(error.__cause__ or error))}"
            is_general = type(error.__cause__).__name__.startswith(("Connect", "Proxy"))
        if is_general:
            raise InputError(f"{self.address}: {cause}")
        raise NoReply(f"{FAILED} {self.address}: {cause}")

    def _shown(self, text: str) -> str:
        return " ".join(_without(self._secrets, text, _IN_AN_ERROR).split())[:300]


def _without(secrets: list[str], text: str, run: int) -> str:
    """A server may echo a key cut short, masked in the middle or escaped, so every `run` of it is hidden."""
    hidden = list(text)
    for part in {key[start : start + run] for key in secrets for start in range(max(len(key) - run, 0) + 1)}:
        for found in re.finditer(re.escape(part), text):
            hidden[found.start() : found.end()] = "\0" * len(part)
    return re.sub("\0+", "[key]", "".join(hidden))


def _completion(body: str) -> tuple[str, str | None]:
    """The text, and why it ended. That is "error" for anything else: a gateway's may come as a 200."""
    try:
        choice = json.loads(body)["choices"][0]
        content = choice["message"].get("content") or choice["message"].get("refusal") or ""
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        ending = choice.get("finish_reason")
    except (ValueError, LookupError, TypeError, AttributeError):
        return "", "error"
    is_broken = choice.get("error") or ending == "abort" or not (content or ending)
    return content, "error" if is_broken else ending
