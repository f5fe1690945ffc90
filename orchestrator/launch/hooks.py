"""Hands a message to a webhook or a command. What the far end says may hold the address, and is dropped."""

import os
import signal
import ssl
import subprocess
import threading
import time
from base64 import b64encode
from contextlib import suppress
from queue import Empty, SimpleQueue
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import unquote_to_bytes, urlsplit

from orchestrator.spec.notify import Hook, is_address, variable_in

_RETRY_AFTER_S = (1, 3)
_TRY_AGAIN = (429, 502, 503)


def unusable(hook: Hook) -> str | None:
    """What can be told without sending, so that it is known before the night on which it matters."""
    if (name := variable_in(hook.entry.url or "")) and not is_address(_address(hook)):
        return f"${name} " + ("does not hold an http or https address" if _address(hook) else "is not set")
    return None


def deliver(hook: Hook, message: bytes) -> str | None:
    """None, or why it was not delivered."""
    if hook.entry.command:
        return _run(hook, message)
    # A socket's timeout bounds neither a name's lookup nor an answer that trickles.
    ended: SimpleQueue[str | None] = SimpleQueue()
    deadline = time.monotonic() + hook.entry.timeout
    threading.Thread(target=lambda: ended.put(_post(_address(hook), message, deadline)), daemon=True).start()
    try:
        return ended.get(timeout=hook.entry.timeout)
    except Empty:
        return f"the webhook gave no answer in {hook.entry.timeout:g} s"


def _address(hook: Hook) -> str:
    url = hook.entry.url or ""
    return os.environ.get(name, "").strip() if (name := variable_in(url)) else url


def _post(url: str, message: bytes, deadline: float) -> str | None:
    for pause_s in (*_RETRY_AFTER_S, None):
        try:
            _post_once(url, message, deadline - time.monotonic() + 1)
        except Exception as error:
            why, passing = _explain(error)
            if not passing or pause_s is None or time.monotonic() + pause_s >= deadline:
                return why
            time.sleep(pause_s)
        else:
            break
    return None


def _post_once(url: str, message: bytes, timeout_s: float) -> None:
    parts = urlsplit(url)
    login, _, place = parts.netloc.rpartition("@")
    headers = {"Content-Type": "application/json", "User-Agent": "railcheck"}
    if login:
        headers["Authorization"] = f"Basic {b64encode(unquote_to_bytes(login)).decode()}"
    # It has no handler for redirects, so it follows none.
    opener = request.OpenerDirector()
    proxies: dict[str, str] | None = {} if parts.hostname in ("localhost", "127.0.0.1", "::1") else None
    scheme = request.HTTPSHandler() if parts.scheme == "https" else request.HTTPHandler()
    for handler in (request.ProxyHandler(proxies), scheme, request.HTTPErrorProcessor()):
        opener.add_handler(handler)
    opener.add_handler(request.HTTPDefaultErrorHandler())
    opener.open(request.Request(parts._replace(netloc=place).geturl(), message, headers), timeout=timeout_s).close()


def _explain(error: Exception) -> tuple[str, bool]:
    """And whether to try again. A message that was sent and not answered may have been taken."""
    if isinstance(error, HTTPError):
        error.close()
        hint = ", a redirect, which is not followed" if error.code // 100 == 3 else ""
        return f"the webhook answered {error.code}{hint}", error.code in _TRY_AGAIN
    cause = error.reason if isinstance(error, URLError) else error
    if isinstance(cause, ssl.SSLError):
        return f"TLS with the webhook failed: {cause.reason}", False
    detail = (isinstance(cause, OSError) and cause.strerror) or type(cause).__name__
    return f"the webhook could not be reached: {detail}", isinstance(error, URLError)


def _run(hook: Hook, message: bytes) -> str | None:
    quiet, timeout_s = subprocess.DEVNULL, hook.entry.timeout
    try:
        child = subprocess.Popen(
            hook.entry.command,
            cwd=hook.directory,
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            start_new_session=True,
        )
    except OSError as error:
        return f"the command could not be started: {error.strerror}"
    with child:
        try:
            child.communicate(message, timeout_s)
        except subprocess.TimeoutExpired:
            with suppress(OSError, AttributeError):  # Windows has no process groups.
                os.killpg(child.pid, signal.SIGKILL)
            child.kill()
            return f"the command did not end in {timeout_s:g} s"
    return f"the command ended with status {child.returncode}" if child.returncode else None
