"""Keeps two runs from loading the same nodes. The system drops a dead holder's lock, so it blocks nobody."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from orchestrator.spec.fabric import Fabric
from orchestrator.store import files
from orchestrator.store.files import StoreError

_SHARED = 0o666


def directory() -> Path:
    try:
        return Path(os.environ.get("RAILCHECK_LOCK_DIR") or Path.home() / ".cache" / "railcheck" / "locks")
    except RuntimeError:
        raise OSError("This user id has no home directory to keep locks in. Set HOME.") from None


@contextmanager
def holding(fabric: Fabric) -> Iterator[None]:
    """Each holder has one lock and lists its nodes beside it. A lock per node would run out of file handles."""
    where = directory()
    where.mkdir(parents=True, exist_ok=True)
    hosts = {f"{node.host.lower()} {node.ssh_port or ''}".strip(): node.name for node in fabric.nodes}
    claim = where / f"{uuid4().hex}.json"
    guard, own = FileLock(where / "guard.lock", mode=_SHARED), _lock(claim)
    with guard:
        for other in where.glob("*.json"):
            _refuse_if_held(other, hosts)
        own.acquire()
        holder = f"process {os.getpid()}, since {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
        files.replace(claim, json.dumps({"holder": holder, "hosts": list(hosts)}))
    try:
        yield
    finally:
        with guard:
            own.release()
            _remove(claim)


def _lock(claim: Path) -> FileLock:
    return FileLock(claim.with_suffix(".lock"), timeout=0, mode=_SHARED)


def _remove(claim: Path) -> None:
    claim.unlink(missing_ok=True)
    claim.with_suffix(".lock").unlink(missing_ok=True)


def _refuse_if_held(claim: Path, hosts: dict[str, str]) -> None:
    try:
        with _lock(claim):
            pass
    except Timeout:
        other = json.loads(claim.read_bytes())
        if shared := [hosts[host] for host in other["hosts"] if host in hosts]:
            message = f"Another railcheck ({other['holder']}) is using {', '.join(shared[:4])}. Wait for it to end."
            raise StoreError("nodes-locked", message) from None
    else:
        _remove(claim)
