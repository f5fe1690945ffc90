"""Fabric's own configuration, as routes and a sudo password."""

import errno
import os
import shlex
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import fabric
import yaml
from asyncssh.config import SSHClientConfig

from orchestrator.spec.fabric import Ssh
from orchestrator.transport.base import BadSettings
from orchestrator.transport.route import CONNECT_TIMEOUT_S, Defaults, Gateway, Routes


def read_settings(ssh: Ssh, config: fabric.Config | None) -> tuple[Routes, str | None]:
    """Raises `BadSettings`."""
    if config is None:
        config = _load()
    elif not isinstance(config, fabric.Config):
        raise BadSettings(f"Fabric's configuration must be a fabric.Config, not {type(config).__name__}.")
    try:
        defaults = _defaults(config, config.connect_kwargs, config.gateway, config.timeouts.connect)
        return _FabricRoutes(ssh, config, defaults), _text(config.sudo.password)
    except (AttributeError, TypeError, ValueError) as error:
        raise BadSettings(f"Fabric's configuration has a value of the wrong kind: {error}.") from None


class _Config(fabric.Config):  # type: ignore[misc]
    """Passes over inventories, since their usual name is also that of Fabric's project file."""

    def _load_yaml(self, path: str) -> Any:
        return _read(path, lambda: _refuse_inventory(path) or fabric.Config._load_yaml(self, path))

    _load_yml = _load_yaml

    def _load_json(self, path: str) -> Any:
        return _read(path, lambda: _refuse_inventory(path) or fabric.Config._load_json(self, path))

    def _load_py(self, path: str) -> Any:
        return _read(path, lambda: fabric.Config._load_py(self, path))


def _read(path: str, load: Callable[[], Any]) -> Any:
    try:
        return dict(load() or {})
    except FileNotFoundError:
        raise
    except Exception as error:
        # A parser's message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise BadSettings(f"Fabric's configuration cannot be read: {type(error).__name__} in {place}.") from None


def _refuse_inventory(path: str) -> bool:
    """To Fabric, a file that is not found is one to pass over."""
    content = yaml.load(Path(path).read_bytes(), yaml.BaseLoader)
    if isinstance(content, dict) and "nodes" in content:
        raise FileNotFoundError(errno.ENOENT, "an inventory", path)
    return False


def _load() -> fabric.Config:
    """In the layers that `fab` loads, with the working directory as the project."""
    config = _Config(lazy=True, project_location=Path.cwd(), runtime_path=os.environ.get("INVOKE_RUNTIME_CONFIG"))
    try:
        config.load_base_conf_files()
        config.load_project()
        config.load_runtime()
        config.load_shell_env()
    except BadSettings:
        raise
    except Exception as error:
        # Invoke's errors share no base class, and quote values.
        raise BadSettings(
            f"Fabric's configuration cannot be used: {type(error).__name__}. Check its files and FABRIC_ variables."
        ) from None
    return config


def _defaults(config: fabric.Config, options: Mapping[str, Any], gateway: object, timeout_s: object) -> Defaults:
    named = options.get("key_filename") or []
    files = [*([named] if isinstance(named, str | Path) else named), *config.authentication.identities]
    return Defaults(
        user=_text(config.user),
        port=_port(config.port),
        gateway=_gateway(gateway),
        timeout_s=float(str(timeout_s or options.get("timeout") or CONNECT_TIMEOUT_S)),
        key_files=tuple(Path(file).expanduser() for file in files),
        look_for_keys=bool(options.get("look_for_keys", True)),
        allow_agent=bool(options.get("allow_agent", True)),
        password=_text(options.get("password")),
        passphrase=_text(options.get("passphrase") or options.get("password")),
        library_options=dict(options),
    )


def _gateway(gateway: object) -> Gateway | str | None:
    if isinstance(gateway, fabric.Connection):
        defaults = _defaults(gateway.config, gateway.connect_kwargs, gateway.gateway, gateway.connect_timeout)
        return Gateway(gateway.original_host, gateway.user, _port(gateway.port), defaults)
    if gateway and not isinstance(gateway, str):
        raise TypeError("gateway must be a command or a Connection")
    return _text(gateway or None)


def _port(value: object) -> int:
    if not (str(value).isdecimal() and 0 < int(str(value)) < 65536):
        raise ValueError(f"{value} is not a port")
    return int(str(value))


def _text(value: object) -> str | None:
    """YAML reads a password of digits as a number."""
    return None if value is None else str(value)


class _FabricRoutes(Routes):
    """Reads the ssh config that Fabric names, but as ssh would: paramiko has no Include, and Fabric takes a chain
    of jump hosts backwards."""

    def __init__(self, ssh: Ssh, config: fabric.Config, defaults: Defaults) -> None:
        super().__init__(ssh, defaults)
        self._given = None
        if ssh.config:
            return
        if config._given_explicit_object:
            self._given = config.base_ssh_config
        elif named := config.ssh_config_path or config._runtime_ssh_path:
            self.config_files = [Path(named).expanduser()]
        else:
            usual = [Path(name).expanduser() for name in (config._user_ssh_path, config._system_ssh_path)]
            self.config_files = [file for file in usual if config.load_ssh_configs and file.is_file()]

    def _load(self, local_user: str, user: str | None, alias: str, port: int | None, *, final: bool) -> SSHClientConfig:
        if self._given is None:
            return super()._load(local_user, user, alias, port, final=final)
        # A config that was given as an object has no file, and asyncssh reads nothing else.
        with tempfile.TemporaryDirectory() as directory:
            self.config_files = [Path(directory, "ssh_config")]
            lines = []
            for option, value in self._given.lookup(alias).items():
                values = map(shlex.quote, value) if isinstance(value, list) else [value or "none"]
                lines += [f"{option} {text}\n" for text in values]
            self.config_files[0].write_text("".join(lines), encoding="utf-8")
            return super()._load(local_user, user, alias, port, final=final)
