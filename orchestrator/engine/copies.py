"""Puts a bundle of programs under ~/.railcheck on every node, and takes it away again.

A node gets all of it or none. Files arrive in a directory of the copy's own, are checked there, and are then renamed
into place. What they replace waits in that directory for `revert`. After a stall, any script may be run again.
"""

import asyncio
import base64
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator import lists
from orchestrator.engine.bundle import Bundle, Content
from orchestrator.engine.stalls import Stalls
from orchestrator.probes import host, image
from orchestrator.probes.answers import Obstacle, attempt, last_lines
from orchestrator.probes.nodes import Nodes, Session
from orchestrator.record import causes
from orchestrator.record.copies import CopiedFile, Copy, CopyOutcome
from orchestrator.record.results import fault
from orchestrator.store import copies as store
from orchestrator.store.copies import CopyJournal
from orchestrator.transport.base import Transport
from orchestrator.transport.requests import Command

_DEADLINE_S = 600
_DIRECTORIES = ("bin", "lib", "")
_NO_FILE = "no-file"
# Heartbeats queue behind the data, so a piece is sized to cross in well under a second, whatever the network.
_UPLOADS_AT_ONCE, _PIECE_S = 8, 0.4
_LEAST_BYTES, _MOST_BYTES = 12 << 10, 768 << 10
_WORD_CHARS = 100_000
"""The kernel takes up to 128 KiB in one argument."""

_HASHES = f"""for f; do f=~/.railcheck/$f
    if [ -f "$f" ]; then sha256sum <"$f"; elif [ -e "$f" ] || [ -L "$f" ]; then echo {_NO_FILE}; else echo; fi
done"""
_ROOM = 'uname -m; d=~/.railcheck; [ -d "$d" ] || d=~; df -Pk "$d" | awk "END { print \\$(NF - 2) }"'
# Of the nodes that share a home directory, only one can make the link.
_CLAIM = """d=~/.railcheck/$1; mkdir -p "$d/new" "$d/bin" "$d/lib"
ln -sT "$2" "$d/new/owner" || [ -L "$d/new/owner" ]; [ "$(readlink "$d/new/owner")" != "$2" ] || echo own"""
_WRITE = """f=~/.railcheck/$1 at=$2; shift 2
printf %s "$@" | base64 -d | dd of="$f" seek="$at" oflag=seek_bytes conv=notrunc bs=1M status=none"""
_PLACE = """cd ~/.railcheck; w=$1; shift
while [ $# -gt 0 ]; do
    if [ ! -e "$w/new/$2" ] || [ "$w/new/$2" -ef "$1" ]; then shift 3; continue; fi
    mkdir -p "${1%/*}"; chmod 755 "$w/new/$2"; ln -f "$w/new/$2" "$w/new/next"
    [ -z "$3" ] || [ -e "$w/$1" ] || [ -L "$w/$1" ] || mv -T "$1" "$w/$1"
    mv -fT "$w/new/next" "$1"; shift 3
done
rm -rf "$w/new"; rmdir "$w/bin" "$w/lib" "$w" 2>/dev/null || true"""
_UNLOADABLE = """cd ~/.railcheck; LD_LIBRARY_PATH=${1:-$LD_LIBRARY_PATH}; shift; for f; do
    case $f in lib/*) l=$PWD/lib: ;; *) l= ;; esac
    LD_LIBRARY_PATH=$l$LD_LIBRARY_PATH ldd "$f" 2>&1 | grep 'not found' || true
done"""
_PUT_BACK = """[ -d ~/.railcheck ] || exit 0; cd ~/.railcheck; w=$1; shift
while [ $# -gt 0 ]; do
    if [ -e "$w/$1" ] || [ -L "$w/$1" ]; then mv -fT "$w/$1" "$1"; elif [ -z "$2" ]; then rm -f "$1"; fi; shift 2
done
rm -rf "$w/new\""""
_REMOVE_EMPTY = 'for d; do rmdir ~/.railcheck/"$d" 2>/dev/null || true; done'


@dataclass(frozen=True)
class _Script(Command):
    def __str__(self) -> str:
        """Without its arguments, which may be a file's content."""
        return self.argv[2]


async def _sh(session: Session, node: str, script: str, *args: str) -> list[str]:
    command = _Script(("sh", "-ec", script, "sh", *args), _DEADLINE_S)
    answer = (await session.ask_unbatched(node, command)).ran()
    if not answer.output.ok:
        raise _refusal(node, last_lines(answer.output.stderr) or answer.error_text)
    return answer.output.stdout.split("\n")[:-1]


def _refusal(node: str, why: str) -> Obstacle:
    return Obstacle(fault(causes.CHANGE_FAILED, (node,), f"{why}.", "", "error"))


async def _hashes(session: Session, node: str, paths: Iterable[str]) -> dict[str, str | None]:
    """None where there is nothing."""
    paths = list(paths)
    lines = await _sh(session, node, _HASHES, *paths)
    return {path: line.partition(" ")[0] or None for path, line in zip(paths, lines, strict=True)}


def _workplace(journal: CopyJournal) -> str:
    return f"copy-{journal.id}"


def _distinct(bundle: Bundle, files: Iterable[CopiedFile]) -> list[Content]:
    """A library and the links to it are sent once."""
    return list({file.after: bundle.files[file.path] for file in files}.values())


async def copy(bundle: Bundle, journal: CopyJournal, transport: Transport) -> list[CopyOutcome]:
    nodes = Nodes(journal.fabric(), Stalls(transport), keep=lambda _: None)
    session, names = nodes.session(), [node.name for node in nodes.fabric.nodes]
    uploads = asyncio.Semaphore(_UPLOADS_AT_ONCE)

    async def deliver(plan: Copy | Obstacle | None) -> Copy | Obstacle | None:
        if isinstance(plan, Copy):
            async with uploads:
                failure = await attempt(_deliver(session, bundle, journal, plan))
            if failure:
                await _undo(session, journal, plan)
                return failure
        return plan

    async def conclude(node: str, done: Copy | Obstacle | None) -> CopyOutcome:
        trouble = done if isinstance(done, Obstacle) else await attempt(_trouble(session, node, bundle))
        if isinstance(trouble, Obstacle):
            return CopyOutcome(node=node, outcome="failed", reason=f"{trouble} {trouble.problem.next}".strip())
        if trouble:
            return CopyOutcome(node=node, outcome="unusable", reason=trouble)
        passed_over, doubtful = await _in_image(session, node, bundle)
        if passed_over:
            reason = f"Runs would take {lists.some(passed_over, 3)} from `tools.image`. Remove that from the inventory."
            return CopyOutcome(node=node, outcome="unusable", reason=reason)
        reason = f"Runs may take {lists.some(doubtful, 3)} from `tools.image` instead." if doubtful else ""
        return CopyOutcome(node=node, outcome="copied" if done else "present", reason=reason)

    # Each stage waits for all nodes, since some may be looking at the same home directory.
    try:
        plans = await asyncio.gather(*(attempt(_plan(session, name, bundle, journal)) for name in names))
        delivered = await asyncio.gather(*map(deliver, plans))
        return list(await asyncio.gather(*map(conclude, names, delivered)))
    finally:
        await nodes.close()


async def _plan(session: Session, node: str, bundle: Bundle, journal: CopyJournal) -> Copy | None:
    """None where this node has nothing to do: it has the files, or another node is bringing them."""
    machine, free_kib = await _sh(session, node, _ROOM)
    for path, content in bundle.files.items():
        if content.machine not in (None, machine):
            raise _refusal(node, f"{path.partition('/')[2]} is built for {content.machine}, and the node is {machine}")
    now = await _hashes(session, node, (*bundle.files, *_DIRECTORIES))
    if blocked := [path for path in bundle.files if now[path] == _NO_FILE]:
        raise _refusal(node, f"~/.railcheck/{blocked[0]} is there, and is no file")
    wanted = {path: content.sha256 for path, content in bundle.files.items()}
    files = tuple(CopiedFile(path=p, before=now[p], after=after) for p, after in wanted.items() if now[p] != after)
    if not files:
        return None
    if (needed := sum(content.size_bytes for content in _distinct(bundle, files))) > (free := int(free_kib) * 1024):
        raise _refusal(node, f"The files take {needed / 1e6:.1f} MB, and the home directory has {free / 1e6:.1f} free")
    plan = Copy(node=node, files=files, directories=tuple(name for name in _DIRECTORIES if not now[name]))
    journal.note("making", plan)
    own = await attempt(_sh(session, node, _CLAIM, _workplace(journal), node))
    if isinstance(own, Obstacle):
        await _undo(session, journal, plan)
        raise own
    if not own:
        journal.note("undone", plan)
    return plan if own else None


async def _deliver(session: Session, bundle: Bundle, journal: CopyJournal, plan: Copy) -> None:
    node, workplace, size = plan.node, _workplace(journal), _LEAST_BYTES
    staged = {f"{workplace}/new/{content.sha256}": content for content in _distinct(bundle, plan.files)}
    for path, content in staged.items():
        with content.open() as file:
            while data := file.read(size):
                text, began_s = base64.b64encode(data).decode(), time.monotonic()
                words = (text[at : at + _WORD_CHARS] for at in range(0, len(text), _WORD_CHARS))
                await _sh(session, node, _WRITE, path, str(file.tell() - len(data)), *words)
                if len(data) == size:
                    quick = time.monotonic() - began_s < _PIECE_S
                    size = min(2 * size, _MOST_BYTES) if quick else max(size // 2, _LEAST_BYTES)
    for path, sha256 in (await _hashes(session, node, staged)).items():
        if sha256 != staged[path].sha256:
            raise _refusal(node, f"{staged[path].source} arrived with another hash. It may have changed meanwhile")
    await _sh(
        session, node, _PLACE, workplace, *(word for f in plan.files for word in (f.path, f.after, f.before or ""))
    )


async def _trouble(session: Session, node: str, bundle: Bundle) -> str:
    """What would keep a run from using the programs, which have to be there."""
    now = await _hashes(session, node, bundle.files)
    if other := [path for path, content in bundle.files.items() if now[path] != content.sha256]:
        raise _refusal(node, f"~/.railcheck/{other[0]} has another hash. A node that shares this home may have failed")
    found = await host.locate(session, node, *bundle.programs)
    for name in bundle.programs:
        if not found.get(name, "").endswith(f"/.railcheck/bin/{name}"):
            instead = f"Runs would take {found[name]}" if name in found else f"Runs would not find {name}"
            return f"{instead}. Look at `tools` in the inventory, the file's mode, and whether the mount is noexec."
    linked = (path for path, content in bundle.files.items() if content.machine and path.partition("/")[2] in found)
    lines = await _sh(session, node, _UNLOADABLE, session.fabric.tools.env.get("LD_LIBRARY_PATH", ""), *linked)
    lacking = dict.fromkeys(" ".join(line.split()) for line in lines)
    return f"{'; '.join(list(lacking)[:3])}. Copy the libraries too, or build for this system." if lacking else ""


async def _in_image(session: Session, node: str, bundle: Bundle) -> tuple[list[str], list[str]]:
    """The programs that runs would take from the image instead, and those that they may."""
    names = [name for name in bundle.programs if name in image.may_hold(session.fabric)]
    # pyxis can look inside only within an allocation.
    found = await attempt(image.container(session, node)) if names and session.fabric.tools.runtime != "pyxis" else None
    if not isinstance(found, image.Container):
        return [], names
    held = [name for name in names if name in found.programs]
    # The node's own perftest serves for host memory, and its mpirun for its own nccl-tests.
    shared = (*image.PERFTEST, "mpirun")
    return [name for name in held if name not in shared], [name for name in held if name in shared]


async def revert(journal: CopyJournal, transport: Transport) -> list[CopyOutcome]:
    journal.reopen()
    later = [other for other in store.journals(journal.runs_dir) if other.id > journal.id and other.in_place()]
    nodes = Nodes(journal.fabric(), Stalls(transport), keep=lambda _: None)
    try:
        return list(await asyncio.gather(*(_undo(nodes.session(), journal, c, later) for c in journal.in_place())))
    finally:
        await nodes.close()


async def _undo(session: Session, journal: CopyJournal, made: Copy, later: Sequence[CopyJournal] = ()) -> CopyOutcome:
    left = await attempt(_put_back(session, made, _workplace(journal), later))
    if isinstance(left, Obstacle):
        return CopyOutcome(node=made.node, outcome="failed", reason=str(left))
    journal.note("undone", made)
    return CopyOutcome(node=made.node, outcome="undone", reason=" ".join(left))


async def _put_back(session: Session, made: Copy, workplace: str, later: Sequence[CopyJournal]) -> Sequence[str]:
    """Gives a sentence for each file that is left."""
    node, paths = made.node, [file.path for file in made.files]
    # The node is asked, since a later copy may have reached this home directory through another.
    for other in later:
        kept = await _hashes(session, node, (f"{_workplace(other)}/{path}" for path in paths))
        for file, sha256 in zip(made.files, kept.values(), strict=True):
            if sha256 == file.after:
                raise _refusal(node, f"{other.id} has replaced {file.path}. Revert that first")
    now = await _hashes(session, node, paths)
    ours = [file for file in made.files if now[file.path] in (file.after, None)]
    await _sh(session, node, _PUT_BACK, workplace, *(word for file in ours for word in (file.path, file.before or "")))
    await _sh(session, node, _REMOVE_EMPTY, *(f"{workplace}/{name}" for name in _DIRECTORIES), *made.directories)
    now = await _hashes(session, node, paths)
    return [
        f"~/.railcheck/{file.path} was left, since there is no earlier one to put back."
        if now[file.path] == file.after
        else f"~/.railcheck/{file.path} has been changed since, and was left so."
        + (f" The one from before is in ~/.railcheck/{workplace}." if file.before else "")
        for file in made.files
        if now[file.path] not in (file.before, None)
    ]
