"""A language model behind an OpenAI-compatible address, such as vLLM's, Ollama's or llama.cpp's."""

import functools
import json
import re
import time
import urllib.parse
from typing import Any

from tcjax.errors import InputError

_RETRIES, _TIMEOUT_SECONDS = 6, 600
_ABOUT_THE_PROMPT = (400, 413, 422)
_KEY_PART = 8  # characters in a row that count as showing the key


class Refusal(InputError):
    """The server will not answer this prompt, but may answer others."""


class ChatServer:
    """Call it with a prompt. `address` is what precedes `/chat/completions`, and often ends in `/v1`.

    The key goes to that address alone: no redirect is followed. Nothing that comes back shows it.
    """

    def __init__(self, address: str, model: str, key: str = "") -> None:
        self._url, self._model, self._key = urllib.parse.urlsplit(address), model, key
        self._address = self._url._replace(
            query="", path=self._url.path.rstrip("/").removesuffix("/chat/completions")
        ).geturl()
        if not re.fullmatch("[!-~]*", key):
            raise InputError("the key in OPENAI_API_KEY is malformed")

    def __call__(self, prompt: str) -> str:
        for wait in (*(0.5 * 2**attempt for attempt in range(3)), 0):
            reply = self._post(prompt)
            try:
                choice = json.loads(reply)["choices"][0]
                content, ending = choice["message"].get("content") or "", choice.get("finish_reason")
                text = (
                    content
                    if isinstance(content, str)
                    else "".join(p.get("text", "") for p in content if p["type"] == "text")
                )
            except (
                ValueError,
                LookupError,
                TypeError,
                AttributeError,
            ):  # a gateway's error may come as a 200
                ending = "error"
            if ending in ("length", "content_filter"):
                raise Refusal(f"the reply ended early ({ending})")
            if ending != "error":
                return self._without_key(text)
            time.sleep(wait)
        raise InputError(f"{self._address}: not a chat completion: {self._shown(reply)}")

    def _post(self, prompt: str) -> str:
        """The client retries a dropped connection, a 429 and any 5xx, and honours `Retry-After`."""
        import openai

        try:
            return self._client.chat.completions.with_raw_response.create(
                model=self._model, messages=[{"role": "user", "content": prompt}]
            ).text
        except openai.APIStatusError as error:
            kind = Refusal if error.status_code in _ABOUT_THE_PROMPT else InputError
            hint = "; the key is read from OPENAI_API_KEY" * (error.status_code in (401, 403))
            raise kind(
                f"{self._address}: status {error.status_code}: {self._shown(error.response.text)}{hint}"
            ) from None
        except openai.APIError as error:
            raise InputError(
                f"{self._address}: no answer: {self._shown(str(error.__cause__ or error))}"
            ) from None

    @functools.cached_property
    def _client(self) -> Any:
        import openai

        return openai.OpenAI(
            base_url=self._address,
            api_key=self._key or "none",
            default_query=dict(urllib.parse.parse_qsl(self._url.query)),
            max_retries=_RETRIES,
            timeout=_TIMEOUT_SECONDS,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    def _shown(self, text: str) -> str:
        return " ".join(self._without_key(text).split())[:300]

    def _without_key(self, text: str) -> str:
        """A server may echo the key cut short, masked in the middle or escaped, so every part is hidden."""
        hidden = [False] * len(text)
        for start in range(len(self._key) - _KEY_PART + 1):
            for found in re.finditer(re.escape(self._key[start : start + _KEY_PART]), text):
                hidden[found.start() : found.end()] = [True] * _KEY_PART
        return re.sub(
            "\0+", "[key]", "".join("\0" if hide else c for c, hide in zip(text, hidden, strict=True))
        )
