"""A client of the chat completions that OpenAI's API defines, and that most model servers offer."""

import contextlib
import email.utils
import http.client
import ipaddress
import json
import queue
import re
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from typing import Any

import stoker as sk
from stoker._wording import duration
from stoker.cli.draft.text import shortened
from stoker.cli.outcome import JobError, UsageError

Json = dict[str, Any]

_MOST_BYTES = 2**22
_RETRIES = 4
_FIRST_PAUSE_SECONDS = 0.5
_PASSING = {408, 409, 429, 500, 502, 503, 504, 529}
_ABOUT_FORMAT = re.compile(r"response_format|schema|json_object|grammar|structured", re.IGNORECASE)
# Shorter ones are placeholders for servers that want none, and may be ordinary words.
_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class Answer:
    text: str
    is_cut_short: bool


@dataclass(frozen=True)
class _Response:
    status: int
    headers: Message
    body: bytes


class _StayHere(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Endpoint:
    """Sends to this one URL and no other. It remembers which parameters the server has turned down."""

    def __init__(self, url: str, key: str, timeout: float, on_wait: Callable[[str], None]) -> None:
        try:
            self._url = parts = urllib.parse.urlsplit(url.strip())
            is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_url = False
        if not is_url or not re.fullmatch("[!-~]+", url.strip()):
            raise UsageError("the endpoint must be a URL, such as http://localhost:8080/v1")
        if "@" in parts.netloc:
            raise UsageError("the endpoint's URL holds a password; a key belongs in the environment")
        if not re.fullmatch("[!-~]*", key):
            raise UsageError("the key holds a space, or a character that no key has")
        self._base = parts.path.rstrip("/").removesuffix("/chat/completions")
        self._key, self._timeout, self._on_wait = key, timeout, on_wait
        self.name = f"{parts.scheme}://{parts.netloc}{self._base}"  # A query may hold a secret.
        is_local = _is_loopback(str(parts.hostname))
        self.exposes_key = bool(key) and parts.scheme == "http" and not is_local
        proxies = urllib.request.ProxyHandler({} if is_local else None)
        self._opener = urllib.request.build_opener(_StayHere, proxies)
        self._changes: list[Callable[[Json], Json]] = []

    def only_model(self) -> str:
        response = self._exchange("models", None)
        if response.status not in (200, 404, 405):
            raise self._failure(response)
        names = []
        with contextlib.suppress(LookupError, TypeError):
            names = [self._hidden(str(model["id"])) for model in _decoded(response)["data"]]
        if len(names) != 1:
            offered = f"; it has {shortened(', '.join(names))}" if names else ""
            raise UsageError(f"{self.name}: say with --model which model to ask{offered}")
        return names[0]

    def complete(self, request: Json) -> Answer:
        while True:  # Each change removes something, so this ends.
            body = request
            for change in self._changes:
                body = change(body)
            response = self._exchange("chat/completions", body)
            if response.status == 200:
                return self._answer_in(response)
            if (simpler := _change_for(response, body)) is None:
                raise self._failure(response)
            self._changes.append(simpler)

    def _exchange(self, path: str, body: Json | None) -> _Response:
        """Waits out throttling and passing faults."""
        for retry in range(_RETRIES + 1):
            pause = _FIRST_PAUSE_SECONDS * 2**retry
            try:
                response = self._send(path, body)
            except (OSError, http.client.HTTPException) as error:
                cause = getattr(error, "reason", None) if isinstance(error, urllib.error.URLError) else error
                if isinstance(cause, TimeoutError):
                    late = f"no answer within {duration(self._timeout)}; --timeout allows more"
                    raise JobError(f"{self.name}: {late}") from None
                was_cut = ConnectionResetError | BrokenPipeError | http.client.IncompleteRead
                if retry == _RETRIES or not isinstance(cause, was_cut):
                    raise JobError(f"{self.name}: {shortened(self._hidden(str(cause)))}") from None
            else:
                is_final = b"insufficient_quota" in response.body or (body and _change_for(response, body))
                if response.status not in _PASSING or is_final or retry == _RETRIES:
                    return response
                pause = max(pause, _retry_after(response.headers))
                if pause > max(self._timeout, _FIRST_PAUSE_SECONDS * 2**retry):
                    raise JobError(f"{self._failure(response)}; it asks for a wait of {duration(pause)}")
            self._on_wait(f"the server is busy; asking again in {duration(pause)}")
            time.sleep(pause)
        raise AssertionError

    def _send(self, path: str, body: Json | None) -> _Response:
        url = self._url._replace(path=f"{self._base}/{path}", fragment="").geturl()
        headers = {"Content-Type": "application/json", "User-Agent": f"stoker/{sk.__version__}"}
        request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
        if self._key:
            request.add_unredirected_header("Authorization", f"Bearer {self._key}")
        outcome: queue.SimpleQueue[_Response | Exception] = queue.SimpleQueue()

        def send() -> None:
            try:
                try:
                    stream = self._opener.open(request, timeout=self._timeout)
                except urllib.error.HTTPError as error:
                    stream = error
                with stream:
                    content = stream.read(_MOST_BYTES)
                    if len(content) < _MOST_BYTES and getattr(stream, "length", None):
                        raise http.client.IncompleteRead(b"")
                    outcome.put(_Response(stream.status, stream.headers, content))
            except Exception as error:
                outcome.put(error)

        # A socket's own time-out bounds neither the look-up of a name, nor a server that drips bytes.
        threading.Thread(target=send, daemon=True).start()
        try:
            result = outcome.get(timeout=self._timeout)
        except queue.Empty:
            raise TimeoutError from None
        if isinstance(result, Exception):
            raise result
        return result

    def _answer_in(self, response: _Response) -> Answer:
        try:
            choice = _decoded(response)["choices"][0]
            message, ending = choice["message"], choice.get("finish_reason")
            content, refusal = message.get("content") or "", message.get("refusal")
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        except (LookupError, TypeError, AttributeError):
            raise JobError(
                f"{self.name}: the answer is no chat completion: {self._words(response)}"
            ) from None
        if refusal or ending == "content_filter":
            why = shortened(self._hidden(str(refusal or "the server's content filter stopped the answer")))
            raise JobError(f"{self.name}: the model refused: {why}")
        return Answer(self._hidden(text), ending == "length")

    def _failure(self, response: _Response) -> JobError:
        status = response.status
        if 300 <= status < 400:
            target = re.sub(r"(?<=//)[^/]*@|[?#].*", "", response.headers.get("Location", "elsewhere"))
            words = f"it redirects to {shortened(self._hidden(target))}; Stoker follows no redirect"
        elif status == 401:  # Servers quote parts of a wrong key.
            words = "it does not accept the key" if self._key else "it wants a key in STOKER_DRAFT_API_KEY"
        else:
            hint = " (most endpoints end in /v1)" if status == 404 and not self._base else ""
            words = self._words(response) + hint
        return JobError(f"{self.name}: HTTP {status}: {words}")

    def _words(self, response: _Response) -> str:
        said = _decoded(response)
        for key in ("error", "message", "detail"):
            said = said.get(key, said) if isinstance(said, dict) else said
        return shortened(self._hidden(str(said))) or "no reason is given"

    def _hidden(self, text: str) -> str:
        for secret in (self._key, *(value for _, value in urllib.parse.parse_qsl(self._url.query))):
            text = text.replace(secret, "***") if len(secret) >= _SHORTEST_SECRET else text
        return text


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _decoded(response: _Response) -> Any:
    try:
        return json.loads(response.body)
    except (ValueError, RecursionError):
        return response.body.decode(errors="replace")


def _retry_after(headers: Message) -> float:
    text = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?", text):
        return float(text)
    try:
        return email.utils.parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


def _change_for(response: _Response, body: Json) -> Callable[[Json], Json] | None:
    """What may make the request acceptable. Servers agree on no code for a parameter that they lack."""
    words = response.body.decode(errors="replace")
    is_rejection = response.status in (400, 422)
    about_format = bool(_ABOUT_FORMAT.search(words))
    if is_rejection and "max_tokens" in body and "max_completion_tokens" in words:
        return lambda own: _without(own, "max_tokens") | {"max_completion_tokens": own["max_tokens"]}
    if is_rejection and "temperature" in body and "temperature" in words and not about_format:
        return lambda own: _without(own, "temperature")
    if "response_format" in body and (is_rejection or (response.status in (500, 501) and about_format)):
        if body["response_format"]["type"] == "json_schema":
            return lambda own: own | {"response_format": {"type": "json_object"}}
        return lambda own: _without(own, "response_format")
    return None


def _without(body: Json, name: str) -> Json:
    return {key: value for key, value in body.items() if key != name}
