"""The Fabric transport. Importing it needs the optional extra `fabric`."""

import asyncio
import base64
import getpass
import io
import logging
import math
import os
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import asyncssh
import paramiko
import yaml
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_ssh_public_identity
from fabric.config import Config
from fabric.connection import Connection

from orchestrator.spec.fabric import Ssh
from orchestrator.transport import login
from orchestrator.transport.base import BadSettings
from orchestrator.transport.keys import AUTHORITIES, REVOKED, Keys, Offer, methods, proxy_socket
from orchestrator.transport.login import KEEPALIVE_S, KEEPALIVES_MISSED, Attempt, Dial
from orchestrator.transport.shell import Channel, Receiver
from orchestrator.transport.ssh_config import Hop, SshConfig, Target, quoted
from orchestrator.transport.supervisor import STDERR, STDOUT, Stream

# With no handler at all, Python prints paramiko's tracebacks on stderr. What they say reaches the user as a finding.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

T = TypeVar("T")
_SIGN_REQUEST, _SIGN_RESPONSE = b"\x0d", b"\x0e"


def dialler(config: "FabricSettings") -> Dial["_Login"]:
    return partial(_dial, config, Keys(config))


def _load() -> Config:
    """In the layers that `fab` loads, but passing over inventories, whose usual name is that of its project file."""
    places = ("/etc/fabric", Path.home() / ".fabric", "fabric")
    layers = [[Path(f"{place}.{kind}").absolute() for kind in ("yaml", "yml", "json", "py")] for place in places]
    config, file = Config(lazy=True), None
    try:
        for layer in [*layers, [Path(os.environ.get("INVOKE_RUNTIME_CONFIG", ""))]]:
            config = Config(lazy=True, defaults=dict(config.items()))
            for file in filter(Path.is_file, layer):
                if file.suffix == ".py" or "nodes" not in (yaml.load(file.read_bytes(), yaml.BaseLoader) or ()):
                    config.set_runtime_path(str(file))
                    config.load_runtime()
                    break
        file = None
        config.load_shell_env()
    except Exception as error:
        # Invoke's errors share no base class. They and a parser's quote the line, which may hold a password.
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        place = f"{type(error).__name__} in {file or 'the FABRIC_ variables'}{line}"
        raise BadSettings(f"Fabric's configuration cannot be used: {place}.") from None
    return config


class FabricSettings(SshConfig):
    """Fabric's settings are written around the ssh config, where the first value wins, so that `ssh -G` ranks them."""

    def __init__(self, ssh: Ssh, given: object) -> None:
        super().__init__(ssh)
        if not isinstance(config := _load() if given is None else given, Config):
            raise BadSettings(f"Fabric's configuration must be a fabric.Config, not {type(given).__name__}.")
        self._servers: dict[Target | None, tuple[str, dict[str, Any]]] = {}
        try:
            named = ssh.config or config.ssh_config_path
            usual = ["~/.ssh/config", "/etc/ssh/ssh_config"] * bool(config.load_ssh_configs)
            self._files = [Path(named).expanduser().resolve(strict=True)] if named else usual
            self._add(None, config, config, config.timeouts.connect)
            self.sudo_password = config.sudo.password and str(config.sudo.password)
        except (AttributeError, TypeError, ValueError, OSError) as error:
            raise BadSettings(f"Fabric's configuration has a value that cannot be used: {error}.") from None

    def _add(self, target: Target | None, server: Any, config: Config, timeout_s: Any) -> None:
        """`server` is a gateway, or for every other server the configuration itself."""
        options, gateway = dict(server.connect_kwargs.items()), server.gateway
        named = options.get("key_filename") or []
        keys = [*([named] if isinstance(named, str | Path) else named), *config.authentication.identities]
        lines = [f"IdentityFile {quoted(key)}" for key in keys]
        lines += ["IdentityAgent none"] * (not options.get("allow_agent", True))
        lines += [f"Include {quoted(file)}" for file in self._files]
        usual = ("rsa", "ecdsa", "ed25519") if options.get("look_for_keys", True) else ()
        lines += [f"IdentityFile ~/.ssh/id_{kind}" for kind in usual] or ["IdentityFile none"]
        # Only what was set, since these would outrank whatever ssh finds in its second pass, as under `Match final`.
        seconds = math.ceil(float(timeout_s or options.get("timeout") or 0))
        lines += [f"User {quoted(server.user)}"] * (server.user != getpass.getuser())
        lines += [f"Port {server.port}"] * (int(server.port) != 22) + [f"ConnectTimeout {seconds}"] * bool(seconds)
        if isinstance(gateway, Connection):
            self._add(
                (gateway.original_host, gateway.user, int(gateway.port)),
                gateway,
                gateway.config,
                gateway.connect_timeout,
            )
            lines += [f"ProxyJump {gateway.user}@[{gateway.original_host}]:{gateway.port}"]
        elif gateway and not isinstance(gateway, str):
            raise TypeError("gateway must be a command or a Connection")
        elif gateway:
            lines += [f"ProxyCommand {gateway}"]
        self._servers[target] = ("\n".join(lines), options)

    def dump(self, target: Target, file: Path | None) -> str:
        with tempfile.TemporaryDirectory() as directory:
            file = Path(directory, "ssh_config")
            file.write_text(self._servers.get(target, self._servers[None])[0], encoding="utf-8")
            return super().dump(target, file)

    def options(self, hop: Hop) -> dict[str, Any]:
        return self._servers.get(hop.target, self._servers[None])[1]

    def secret(self, hop: Hop, name: str) -> str | None:
        """YAML reads a password of digits as a number."""
        return str(self.options(hop).get(name) or "")


def _in_thread(work: Callable[..., T], *args: object) -> asyncio.Future[T]:
    """Not in an executor, which waits for its threads at exit. Closing the connection ends abandoned work."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work(*args))
        except paramiko.ChannelException as error:
            future.set_exception(OSError(f"a channel was refused ({error.text})"))
        except Exception as error:
            # paramiko wraps what the socket said.
            cut = isinstance(error, EOFError) or isinstance(error.__context__, EOFError | OSError)
            future.set_exception(
                error if isinstance(error, OSError) else OSError("Connection lost" if cut else str(error))
            )

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)


async def _dial(config: FabricSettings, keys: Keys, attempt: Attempt, tunnel: "_Login | None") -> "_Login":
    client, options = _Login(attempt.hop), config.options(attempt.hop)
    try:
        await client.greet(tunnel, keys.algorithms(attempt.hop), options)
        if not _trusted(keys, attempt, await _in_thread(client.transport.get_remote_server_key)):
            raise OSError("its host key is not known")
        await client.authenticate(keys, attempt, options.get("pkey"))
    except BaseException:
        await client.close()
        raise
    client.start(client.keep_alive())
    return client


def _trusted(keys: Keys, attempt: Attempt, shown: paramiko.PKey) -> bool:
    """paramiko has made sure that the server holds the key, and checks nothing of its certificate."""
    hop, key = attempt.hop, asyncssh.import_public_key(f"{shown.get_name()} {shown.get_base64()}")
    if (blob := shown.public_blob) and key not in keys.known(hop, REVOKED):
        with suppress(ValueError, InvalidSignature):
            signed: Any = load_ssh_public_identity(b"%s %s" % (blob.key_type.encode(), base64.b64encode(blob.key_blob)))
            signed.verify_cert_signature()
            signer = signed.signature_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
            if (authority := asyncssh.import_public_key(signer)) in keys.known(hop, REVOKED):
                raise login.host_key_revoked(hop)
            name = (hop["hostkeyalias"] or hop["hostname"]).encode()
            named = name in (signed.valid_principals or [name])
            valid = signed.type.name == "HOST" and signed.valid_after <= time.time() < signed.valid_before
            if named and valid and not signed.critical_options and authority in keys.known(hop, AUTHORITIES):
                return True
    return keys.trusts(attempt, key)


class _Login:
    transport: paramiko.Transport

    def __init__(self, hop: Hop) -> None:
        self._hop, self._held, self._loop = hop, ExitStack(), asyncio.get_running_loop()

    async def greet(self, tunnel: "_Login | None", algorithms: list[str], options: dict[str, Any]) -> None:
        """Exchange keys, and go no further: the server is not yet known to be the right one."""
        hop = self._hop
        address = (hop["hostname"], int(hop["port"]))
        if tunnel:
            way = await _in_thread(tunnel.transport.open_channel, "direct-tcpip", address, ("", 0))
        elif not (way := proxy_socket(hop, self._held)):
            host = (await self._loop.getaddrinfo(*address, family=hop.family))[0][4][0] if hop.family else address[0]
            source = (hop["bindaddress"], 0) if hop["bindaddress"] else None
            way = await _in_thread(socket.create_connection, (host, address[1]), hop.timeout_s + 1, source)
            way.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._held.callback(way.close)
        factory = options.get("transport_factory") or paramiko.Transport
        self.transport = factory(way, disabled_algorithms=options.get("disabled_algorithms"))
        self._held.callback(self.transport.close)
        security = self.transport.get_security_options()
        security.key_types = [
            name for name in algorithms if name.replace("-cert-v01@openssh.com", "") in security.key_types
        ]
        ours = {"sock": way, "transport_factory": lambda *_, **__: self.transport, "compress": options.get("compress")}
        # The login as a whole has a time limit, and the host key is judged before anything is sent.
        ours |= {"banner_timeout": 86400, "auth_timeout": 86400, "auth_strategy": SimpleNamespace(authenticate=dict)}
        connection = Connection(hop["hostname"], hop["user"], address[1], Config(lazy=True), connect_kwargs=ours)
        connection.client.set_missing_host_key_policy(paramiko.MissingHostKeyPolicy())
        await _in_thread(connection.open)

    async def authenticate(self, keys: Keys, attempt: Attempt, own_key: paramiko.PKey | None) -> None:
        transport, offers, wanted, refusals = self.transport, keys.offers(attempt), methods(attempt.hop), 0
        allowed: list[str] = []

        def answer(_: str, instructions: str, prompts: list[tuple[str, bool]]) -> list[str]:
            answers = [self.start(attempt.answer(prompt, instructions)).result() or "" for prompt, _ in prompts]
            if not all(answers):  # Any answer would count against the account, so hang up instead.
                raise paramiko.SSHException("Permission denied for want of an answer")
            return answers

        def send(method: Callable[..., list[str]], *args: object) -> list[str]:
            nonlocal refusals
            try:
                return method(attempt.hop["user"], *args)
            except paramiko.BadAuthenticationType as refusal:
                return list(refusal.allowed_types)
            except paramiko.AuthenticationException:
                if self.is_closed():  # paramiko only logs why.
                    raise OSError("Too many authentication failures" if refusals else "Connection lost") from None
                refusals += 1
                return allowed

        allowed = await _in_thread(send, transport.auth_none)
        while not transport.is_authenticated():
            method = next((name for name in wanted if name in allowed), None)
            if method == "publickey" and (key := own_key or ((offer := await anext(offers, None)) and _Key(offer))):
                own_key, attempt.sent_key = None, True
                allowed = await _in_thread(send, transport.auth_publickey, key)
                continue
            if method is None:
                raise OSError("Permission denied for every method")
            wanted.remove(method)
            if method == "keyboard-interactive" and attempt.password.obtainable:
                allowed = await _in_thread(send, transport.auth_interactive, answer)
            elif method == "password" and (password := await attempt.answer("Password:")):
                allowed = await _in_thread(send, partial(transport.auth_password, fallback=False), password)

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """From any thread. It ends with the connection."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._held.callback(future.cancel)
        return future

    async def keep_alive(self) -> None:
        """paramiko's own keepalive expects no answer. Misses are counted, so that our own stall is not the server's."""
        while not self.is_closed():
            await asyncio.sleep(KEEPALIVE_S)
            ping = _in_thread(self.transport.global_request, "keepalive@openssh.com")
            answer = asyncio.gather(ping, return_exceptions=True)
            for _ in range(KEEPALIVES_MISSED):
                await asyncio.wait([answer], timeout=KEEPALIVE_S)
            if not answer.done():
                break
        await self.close()

    async def open(self, node: str, command: str, receiver: Receiver) -> Channel:
        channel = await _in_thread(self.transport.open_session)
        if env := dict(setting.split("=", 1) for setting in self._hop.settings["setenv"]):
            await _in_thread(channel.update_environment, env)
        await _in_thread(channel.exec_command, command)
        return _Channel(node, self, channel, receiver)

    def is_closed(self) -> bool:
        return not self.transport.is_active()

    async def close(self) -> None:
        with suppress(OSError):
            await _in_thread(self._held.pop_all().close)


class _Key(paramiko.PKey):  # type: ignore[misc]
    """One of the user's keys or certificates. paramiko's own loaders know fewer formats, and no IdentityAgent."""

    public_blob = None

    def __init__(self, offer: Offer) -> None:
        self._offer = offer

    def get_name(self) -> str:
        return str(paramiko.Message(self.asbytes()).get_text())

    def asbytes(self) -> bytes:
        return self._offer.pair.public_data

    def sign_ssh_data(self, data: bytes, algorithm: str) -> object:
        signer = self._offer.signer
        with suppress(OSError, paramiko.SSHException):
            if isinstance(signer, str):
                return _agent_signature(signer, self.asbytes(), data, algorithm)
            kinds = {"ssh-ed25519": paramiko.Ed25519Key, "ssh-rsa": paramiko.RSAKey}
            kind = kinds.get(signer.get_algorithm(), paramiko.ECDSAKey)
            text = signer.export_private_key("openssh" if kind is paramiko.Ed25519Key else "pkcs1-pem").decode()
            return kind.from_private_key(io.StringIO(text)).sign_ssh_data(data, algorithm)
        # The server refuses an empty signature, and the next key has its turn.
        return b""


def _agent_signature(path: str, key: bytes, data: bytes, algorithm: str) -> bytes:
    """Empty if the agent declines."""
    request = paramiko.Message().add_byte(_SIGN_REQUEST).add_string(key).add_string(data)
    request.add_int({"rsa-sha2-256": 2, "rsa-sha2-512": 4}.get(algorithm.partition("-cert-")[0], 0))
    with ExitStack() as held:
        agent: Any
        if sys.platform == "win32":
            agent = held.enter_context(Path(path or r"\\.\pipe\openssh-ssh-agent").open("r+b", buffering=0))
        else:
            (way := held.enter_context(socket.socket(socket.AF_UNIX))).connect(path)
            agent = held.enter_context(way.makefile("rwb"))
        agent.write(paramiko.Message().add_string(request.asbytes()).asbytes())
        agent.flush()
        reply = paramiko.Message(agent.read(int.from_bytes(agent.read(4))))
    return bytes(reply.get_binary()) if reply.get_byte() == _SIGN_RESPONSE else b""


class _Channel:
    def __init__(self, node: str, client: _Login, channel: paramiko.Channel, receiver: Receiver) -> None:
        self._channel, self._receiver = channel, receiver
        # It keeps writes in order, and their failures to itself: the reader is the one to report them.
        self._writer = ThreadPoolExecutor(1)
        self._reader = asyncio.create_task(self._read_to_the_end(node, client))

    def write(self, data: bytes) -> None:
        self._send(self._channel.sendall, data)

    def write_eof(self) -> None:
        self._send(self._channel.shutdown_write)

    def close(self) -> None:
        self._send(self._channel.close)
        self._writer.shutdown(wait=False)

    def exit_status(self) -> int | None:
        return int(self._channel.recv_exit_status())

    def _send(self, work: Callable[..., object], *args: object) -> None:
        with suppress(RuntimeError):  # It has closed.
            self._writer.submit(work, *args)

    async def _read_to_the_end(self, node: str, client: _Login) -> None:
        await asyncio.gather(self._read(STDOUT, self._channel.recv), self._read(STDERR, self._channel.recv_stderr))
        if await _in_thread(self._channel.recv_exit_status) < 0:
            # paramiko closes a dead connection's channels a moment before it calls the connection dead.
            await _in_thread(client.transport.join, 0.25)
        self._receiver.closed(login.connection_lost(node, None) if client.is_closed() else None)

    async def _read(self, stream: Stream, receive: Callable[[int], bytes]) -> None:
        with suppress(OSError):
            while data := await _in_thread(receive, 65536):
                self._receiver.received(stream, data)
