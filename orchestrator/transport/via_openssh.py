"""The user's own ssh. One master logs in to each server, and shells and jumps go through its control socket."""

import asyncio
import errno
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.transport import login
from orchestrator.transport.base import NodeUnavailable
from orchestrator.transport.login import ANSWER_S, KEEPALIVE_S, Attempt, Dial, WentSilent
from orchestrator.transport.shell import Channel, Receiver
from orchestrator.transport.ssh_config import Hop, SshConfig, quoted, ssh_argv
from orchestrator.transport.supervisor import LOGIN_COMMAND, STDOUT, Stream
from orchestrator.transport.via_program import ProgramConnector

_ASKPASS = Path(__file__).with_name("askpass.sh")
# When its input closes, as it does however railcheck ends, it takes its directory and its process group away.
_TETHERED = 'exec 3<&0 </dev/null; (read -r _ <&3; rm -r "$0"; kill 0) & exec "$@" 3<&-'
_OVERRIDES = (
    "ControlMaster=yes ControlPersist=no ForkAfterAuthentication=no RemoteCommand=none PermitLocalCommand=no"
    " ClearAllForwardings=yes LogLevel=ERROR BatchMode=no NumberOfPasswordPrompts=1 StrictHostKeyChecking=ask"
    " NoHostAuthenticationForLocalhost=no VerifyHostKeyDNS=no FingerprintHash=sha256"
)


def dialler(config: SshConfig) -> Dial["_Master"]:
    return partial(_dial, config, {})


class _Master(ProgramConnector):
    def __init__(self, hop: Hop, path: str, process: subprocess.Popen[Any] | None = None) -> None:
        super().__init__()
        self._hop, self._path, self._process, self._silent = hop, path, process, False

    def client(self, *options: str) -> list[str]:
        """It reads no config, and cannot fall back on a login of its own."""
        path = self._path.replace("%", "%%")
        return ssh_argv(self._hop.target, Path(os.devnull), "-TS", path, "-oProxyCommand=false", *options)

    async def argv(self, node: str, command: str) -> list[str]:
        env = self._hop.settings["setenv"]
        return [*self.client(*[f"-oSetEnv={quoted(*env)}"] * bool(env)), command]

    def failure(self, node: str, exit_status: int, stderr: str) -> NodeUnavailable | None:
        lost = exit_status and ("Session open refused" in stderr or self.is_closed())
        return login.connection_lost(node, None) if lost else None

    async def open(self, node: str, command: str, receiver: Receiver | None) -> Channel:
        if receiver and command != LOGIN_COMMAND:  # A switch has no `echo`, and its command has a deadline.
            return await super().open(node, command, receiver)
        session = _Session(receiver)
        # The empty line is the only sign that the server has granted a session.
        channel = await super().open(node, f"echo; {command}", session)
        try:
            # The user's master may have no keepalive, and then outlives its network.
            async with asyncio.timeout(None if self._process else self._hop.timeout_s):
                await session.granted
        except BaseException as error:
            channel.close()
            self._silent |= isinstance(error, TimeoutError)
            raise WentSilent if isinstance(error, TimeoutError) else error from None
        return channel

    async def went_silent(self) -> bool:
        """A refusal is an answer too."""
        if not (self._process or self._silent):
            with suppress(OSError):
                (await self.open("", "exit", None)).close()
        return self._silent

    def is_closed(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            return self._silent or probe.connect_ex(self._path) not in (0, errno.EAGAIN)

    async def close(self) -> None:
        await super().close()
        if self._process:
            await asyncio.to_thread(self._process.communicate)


class _Session:
    def __init__(self, receiver: Receiver | None) -> None:
        self._receiver = receiver
        self.granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def received(self, stream: Stream, data: bytes) -> None:
        if stream == STDOUT and not self.granted.done():
            self.granted.set_result(None)
        if self._receiver and not self.granted.cancelled():
            self._receiver.received(stream, data)

    def closed(self, failure: NodeUnavailable | None) -> None:
        if failure and not self.granted.done():
            self.granted.set_exception(OSError("no session was granted"))
        elif not self.granted.cancelled():
            self.received(STDOUT, b"")
            if self._receiver:
                self._receiver.closed(failure)


async def _dial(config: SshConfig, borrowed: dict[Hop, _Master], attempt: Attempt, tunnel: _Master | None) -> _Master:
    hop = attempt.hop
    if hop not in borrowed and not (theirs := _Master(hop, hop["controlpath"])).is_closed():
        return borrowed.setdefault(hop, theirs)
    options = _options(config, hop, tunnel)
    # Not in TMPDIR, which may be too long for a socket's name.
    directory = Path(tempfile.mkdtemp(prefix="railcheck-", dir="/tmp"))
    argv = ssh_argv(hop.target, config.ssh.config, "-NTS", f"{directory}/ssh", *options)
    # Before 8.4, ssh asks a program only if there is a display.
    env = {"DISPLAY": "none", **os.environ, "SSH_ASKPASS": str(_ASKPASS), "SSH_ASKPASS_REQUIRE": "force"}
    env |= {"RAILCHECK_PYTHON": sys.executable, "RAILCHECK_QUESTIONS": f"{directory}/ask"}
    asked: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    server = await asyncio.start_unix_server(lambda *ends: asked.append(ends), directory / "ask")
    with closing(server), (directory / "log").open("w+", encoding="utf-8", errors="replace") as log:
        start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True)
        process = start(["/bin/sh", "-c", _TETHERED, directory, *argv], env=env)
        master = _Master(hop, f"{directory}/ssh", process)
        try:
            while master.is_closed():
                if process.poll() is not None:
                    log.seek(0)
                    failure = _failure(attempt, log.read())
                    timed_out = "timed out" in str(failure)
                    raise WentSilent if tunnel and timed_out and await tunnel.went_silent() else failure
                attempt.allow(None)  # ssh keeps the time.
                await asyncio.sleep(0.02)
                if asked:
                    reader, writer = asked.pop(0)
                    attempt.cleanup.callback(writer.close)
                    prompt = (await reader.readuntil(b"\0"))[:-1].decode(errors="replace")
                    writer.write(os.fsencode(await _answer(attempt, prompt)))
                    writer.write_eof()
        except BaseException:
            await master.close()
            raise
    return master


def _options(config: SshConfig, hop: Hop, tunnel: _Master | None) -> list[str]:
    # An older ssh lacks some, and would refuse them.
    options = [option for option in _OVERRIDES.split() if hop.settings[option.partition("=")[0].lower()]]
    # ssh gives the server no longer to answer during the login than afterwards.
    missed = max(hop.timeout_s, ANSWER_S) // KEEPALIVE_S
    options += [f"ServerAliveInterval={KEEPALIVE_S}", f"ServerAliveCountMax={missed}"]
    options += [f"ConnectTimeout={hop.timeout_s}"]
    if config.ssh.key:
        options += [f"IdentityFile={quoted(file)}" for file in hop.settings["identityfile"]]
        options += [f"IdentitiesOnly={hop['identitiesonly'] or 'no'}"]
    if config.ssh.known_hosts:
        config.ssh.known_hosts.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        options += [f"UserKnownHostsFile={quoted(hop['userknownhostsfile'])}"]
    if tunnel:
        jump = shlex.join(tunnel.client(f"-W[{hop['hostname']}]:{hop['port']}"))
        options += [f"ProxyCommand={jump.replace('%', '%%')}"]
    return [f"-o{option}" for option in options]


async def _answer(attempt: Attempt, prompt: str) -> str:
    hop = attempt.hop
    if new := re.match(r"(?s)The authenticity of host '([^ ']+).*?(\S+) key fingerprint is:? (SHA256:[^\s.]+)", prompt):
        if "keys of different type are already known" in prompt:
            raise login.host_key_changed(hop, f"{new[2]} {new[3]}", hop["userknownhostsfile"])
        return "yes" if attempt.admits((new[1], f"{new[2]} {new[3]}")) else "no"
    if locked := re.match("Enter passphrase for key '(.*)'", prompt):
        return await attempt.passphrase(locked[1])
    # The ssh in a ProxyCommand asks here too, and must not be given the nodes' password.
    host = re.escape(hop["hostkeyalias"] or hop["hostname"])
    ours = not re.match(r"\(?\S+@", prompt) or re.search(rf"(?i)@{host}[')]", prompt)
    if (text := await attempt.answer(prompt, shared=bool(ours))) is None:
        # ssh would send an empty answer, which counts against the account.
        raise OSError("Permission denied for want of an answer")
    return text


def _failure(attempt: Attempt, log: str) -> Exception:
    if re.search("REVOKED HOST KEY|revoked by file", log):
        return login.host_key_revoked(attempt.hop)
    if changed := re.search(r"(?s)HAS CHANGED.*?(SHA256:[^\s.]+).*Offending [^\n]*? in ([^\n]*):\d+", log):
        return login.host_key_changed(attempt.hop, changed[1], changed[2])
    if "Stdio forwarding request failed" in log:
        return OSError("the jump host refused to forward to it, or could not reach it")
    attempt.sent_key = "exchange_identification" not in log
    return OSError(" ".join(log.split())[-500:].rstrip(".") or "ssh ended without a word")
