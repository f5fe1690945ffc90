"""Launches a parallel job: with srun where the inventory has Slurm, and otherwise with Open MPI's mpirun.

The nodes need no keys for each other. mpirun is told that its remote shell is `echo`, so it prints the command that
would start its daemon on each other node, and railcheck runs that there over its own connection, under the watchdog.
"""

import asyncio
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile

from orchestrator.probes import host, image, network, slurm
from orchestrator.probes.answers import Answer, Obstacle, attempt, tool_missing
from orchestrator.probes.nodes import Session, cached
from orchestrator.probes.prefix import wrapped
from orchestrator.record import causes
from orchestrator.record.results import fault
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.secrets import holds_mark
from orchestrator.spec.slurm import Slurm, hostlist
from orchestrator.topology.ip import Address
from orchestrator.transport.base import cancel_and_wait
from orchestrator.transport.requests import DEFAULT_DEADLINE_S, Command

NOT_FOUND = 127


@dataclass(frozen=True)
class Ranks:
    """What one node runs."""

    node: str
    count: int
    argv: tuple[str, ...]
    env: Mapping[str, str]
    index: int = 0
    """Whose addresses the job's TCP uses, where the rails carry IP. It is the same on all of a job's nodes."""


async def alone(session: Session, node: str, argv: Sequence[str], env: Mapping[str, str], deadline_s: float) -> Command:
    """Starts a benchmark on one node, without a launcher."""
    contained = await image.command(session, node, argv, env, deadline_s)
    return contained or Command(await _rank_command(session, node, argv, env), deadline_s)


async def _rank_command(
    session: Session, node: str, argv: Sequence[str], env: Mapping[str, str], *, in_image: bool = False
) -> tuple[str, ...]:
    """The words that start a program with its environment, behind the site's prefix if there is one."""
    if in_image:
        return wrapped((), env, await image.path(session, node, argv[0]), *argv[1:])
    prefix = session.fabric.tools.prefix
    outermost = prefix[0] if prefix else argv[0]
    found = await host.locate(session, node, outermost)
    if outermost not in found:
        raise Obstacle(tool_missing(node, outermost))
    # By its full path, since mpirun puts its own directory first in PATH, and srun brings another node's PATH.
    program = session.program(argv[0]) if prefix else found[outermost]
    return wrapped(prefix, env, program, *argv[1:])


@dataclass(frozen=True)
class Quoted:
    """Each member's command, word by word as sh reads it, and the variables that those words refer to."""

    commands: Sequence[Sequence[str]]
    env: Mapping[str, str]

    @classmethod
    def of(cls, commands: Sequence[Sequence[str]]) -> "Quoted":
        """A mark is replaced on the way to the node, by text that no quoting done here could have allowed for."""
        names: dict[str, str] = {}

        def quoted(word: str) -> str:
            if holds_mark(word):
                name = names.setdefault(word, f"RAILCHECK_WORD_{len(names)}")
                return f'"${name}"'
            return shlex.quote(word)

        def words(command: Sequence[str]) -> list[str]:
            """A shell sets the hidden variables. As arguments of `env` they would show until the program starts."""
            settings = takewhile(lambda word: "=" in word, command[1:]) if command[0] == "env" else ()
            hidden = list(filter(holds_mark, settings))
            script = f'export {" ".join(map(quoted, hidden))}; exec "$@"'
            before = ("sh", "-c", script, "railcheck-export") if hidden else ()
            return [quoted(word) for word in (*before, *command) if word not in hidden]

        return cls(list(map(words, commands)), {name: word for word, name in names.items()})


def _tcp_on_rails(fabric: Fabric) -> bool:
    """In a ring or mesh no subnet reaches every node."""
    return fabric.tcp_on_rails and not fabric.topology.meshed


async def interface(session: Session, node: str, index: int) -> str:
    """The interface for a job's TCP: that port's, or else the management network's."""
    if _tcp_on_rails(session.fabric):
        return await network.rail_netdev(session, session.fabric.node(node).ports[index])
    own, found = await asyncio.gather(network.management_address(session, node), network.interfaces(session, node))
    holders = (name for name, entry in found.items() if any(held.ip == own for held in network.cidrs(entry)))
    if not (name := next(holders, None)):
        raise host.unreadable(node, f"The interface of {own}")
    return name


async def address(session: Session, node: str, index: int) -> Address:
    """The node's address on that interface."""
    if _tcp_on_rails(session.fabric):
        return await network.address(session, session.fabric.node(node).ports[index])
    return await network.management_address(session, node)


async def tcp_network(session: Session, members: Sequence[Ranks]) -> str:
    """Those interfaces as Open MPI takes them. A subnet that other rails share would take them in too."""
    if _tcp_on_rails(session.fabric) and not session.fabric.shared_subnet:
        return str(session.fabric.subnets[members[0].index])
    return ",".join(dict.fromkeys(await asyncio.gather(*(interface(session, m.node, m.index) for m in members))))


async def find_unstartable(session: Session, members: Sequence[Ranks]) -> None:
    """A launcher does not say where a library, or a program inside a container, was missing. Each node is asked."""

    async def ask(member: Ranks) -> tuple[str, str] | None:
        command = await alone(session, member.node, (member.argv[0], "--help"), member.env, DEFAULT_DEADLINE_S)
        answer = await session.ask(member.node, command, together=True)
        return (member.node, answer.error_text) if answer.output.exit_status == NOT_FOUND else None

    if failed := dict(filter(None, await asyncio.gather(*map(ask, members)))):
        tool, first = members[0].argv[0], next(iter(failed))
        update = {"parts": tuple(failed), "summary": f"{tool} cannot start on {first}: {failed[first]}."}
        raise Obstacle(tool_missing(first, tool).model_copy(update=update))


_FIRST_BOX = re.compile(r"^-{60,}\n(.{1,400}?)(?:\n\n|\n-{60})", re.MULTILINE | re.DOTALL)
# Sites often set btl_tcp_if_exclude, in a file or a profile, and it is refused beside btl_tcp_if_include.
WITHOUT_SITE_SETTINGS = ("env", "-u", "OMPI_MCA_btl_tcp_if_exclude", "OMPI_MCA_mca_base_param_files=none")


def library_settings(network: str) -> dict[str, str]:
    """MPI only introduces the ranks to each other. Left to choose, it picks docker0 and hangs."""
    return {"pml": "ob1", "btl": "tcp,self", "btl_tcp_if_include": str(network), "coll": "^hcoll,ucc"}


@dataclass(frozen=True)
class OpenMpi:
    path: str
    series: tuple[int, int]
    """Major and minor version. Daemons of different series do not understand each other."""

    def options(self, agent: str, subnet: str, *, as_root: bool) -> list[str]:
        """`agent` takes the place of ssh. `subnet` may also be interface names, with commas between."""
        # From version 5 on, PRRTE starts the daemons, and has its own flag and names.
        flag, shell = ("--mca", "plm_rsh") if self.series[0] < 5 else ("--prtemca", "plm_ssh")
        launcher = {
            f"{shell}_agent": agent,
            f"{shell}_no_tree_spawn": "1",
            # The daemon's command is then written for sh, and not for the user's login shell.
            f"{shell}_assume_same_shell": "0",
            "oob_tcp_if_include": str(subnet),
            # With the usual pauses between signals, a stopped daemon is killed before it has tidied up.
            "odls_base_sigkill_timeout": "0",
        }
        return [
            *(("--allow-run-as-root",) if as_root else ()),
            *("--bind-to", "none", "--leave-session-attached"),
            *(word for setting in launcher.items() for word in (flag, *setting)),
            *(word for setting in library_settings(subnet).items() for word in ("--mca", *setting)),
        ]


@cached
async def open_mpi(session: Session, node: str, in_image: bool) -> OpenMpi:
    version = Command(("mpirun", "--version"), env=session.fabric.tools.env)
    if in_image:
        found = {"mpirun": await image.path(session, node, "mpirun")}
        version = await _started(session, node, replace(version, argv=(found["mpirun"], "--version")), in_image)
        answer = await session.ask(node, version)
    else:
        found, answer = await asyncio.gather(host.locate(session, node, "mpirun"), session.ask(node, version))
    if "mpirun" not in found:
        raise Obstacle(tool_missing(node, "mpirun"))
    if series := re.search(r"\((?:Open MPI|OpenRTE)\) (\d{1,2})\.(\d{1,2})", answer.text()):
        return OpenMpi(found["mpirun"], (int(series[1]), int(series[2])))
    summary = f"{found['mpirun']} on {node} is not Open MPI's."
    remedy = "Install Open MPI, or give its mpirun under `tools: {paths: ...}` in the inventory."
    raise Obstacle(fault(causes.TOOL_MISSING, (node,), summary, remedy, "error"))


async def _started(session: Session, node: str, command: Command, in_image: bool) -> Command:
    return (await image.container(session, node)).running(command) if in_image else command


def minority(versions: dict[str, str]) -> list[str]:
    """The nodes that differ from the most, or all of them where two versions are equally common."""
    (usual, most), *others = Counter(versions.values()).most_common(2)
    return [node for node, version in versions.items() if others and (version != usual or others[0][1] == most)]


async def common_open_mpi(session: Session, nodes: Sequence[str], in_image: bool) -> OpenMpi:
    """The first node's Open MPI, provided that the others have the same."""
    found = await asyncio.gather(*(open_mpi(session, node, in_image) for node in nodes))
    versions = {node: "{}.{}".format(*mpi.series) for node, mpi in zip(nodes, found, strict=True)}
    if odd := minority(versions):
        shown = ", ".join(f"{node} has {versions[node]}" for node in odd[:4])
        summary = f"The nodes have different versions of Open MPI: {shown}."
        remedy = "Install the same Open MPI on every node, and build nccl-tests with it."
        raise Obstacle(fault(causes.VERSION_SKEW, tuple(odd), summary, remedy))
    if found[0].series[0] >= 5:
        await _distinct_hostnames(session, nodes)
    return found[0]


async def _distinct_hostnames(session: Session, nodes: Sequence[str]) -> None:
    names = [identity.hostname for identity in await asyncio.gather(*(host.identity(session, n) for n in nodes))]
    counts = Counter(names)
    if namesakes := tuple(node for node, name in zip(nodes, names, strict=True) if counts[name] > 1):
        summary = f"{', '.join(namesakes[:4])} share a hostname, so Open MPI 5 would take them for one node."
        remedy = "Give each its own name with `sudo hostnamectl set-hostname NAME`."
        raise Obstacle(fault(causes.TOOL_FAILED, namesakes, summary, remedy, "error"))


def error_text(answer: Answer) -> str:
    """Open MPI gives its reason in its first box of dashes, and the consequences after it."""
    box = _FIRST_BOX.search(answer.combined)
    return " ".join(box[1].split())[:200].rstrip(".") if box else answer.error_text


_MARK = "@@"
_GRACE_S = 12
"""How long mpirun and a daemon each get to notice that the other has ended, and we that a node is cut off."""
_ORPHANS_S = 2
"""For ranks that were killed to let go of their GPUs."""
_EXPANDED = re.compile(r'[$`"\\\n]')
# An mpirun that waits for a lost daemon has to be killed, and would leave its session directory behind.
_WITH_TMPDIR = """t=$(mktemp -d) || exit; trap 'rm -rf "$t"' EXIT; trap exit TERM; TMPDIR=$t "$@" & wait $!"""
# Device names and GPU ids differ between nodes. Ranks inherit their daemon's environment, so each node is told only its
# own command: a section for each on mpirun's command line would pass the kernel's limit, and be sent to every node.
_LINE = "RAILCHECK_RANK"
_MPIRUN_RANK = ("sh", "-c", f'eval "exec ${_LINE}"')


async def _launch_mpirun(
    session: Session, members: Sequence[Ranks], quoted: Quoted, deadline_s: float, in_image: bool
) -> Answer:
    names = [member.node for member in members]
    mpi, as_root, network, addresses = await asyncio.gather(
        common_open_mpi(session, names, in_image),
        host.is_root(session, names[0]),
        tcp_network(session, members),
        asyncio.gather(*(address(session, member.node, member.index) for member in members)),
    )
    slots = ",".join(f"{address}:{member.count}" for address, member in zip(addresses, members, strict=True))
    placement = ("-np", str(sum(member.count for member in members)), "-H", slots)
    options = mpi.options(f"echo {_MARK}", network, as_root=as_root or in_image)
    argv = (mpi.path, *options, *placement, *WITHOUT_SITE_SETTINGS, *_MPIRUN_RANK)
    lines = dict(zip(names, map(" ".join, quoted.commands), strict=True))
    # mpirun copies its *_MCA_* variables into the daemons' shell text, within double quotes and nothing more.
    env = {k: v for k, v in session.fabric.tools.env.items() if not ("_MCA_" in k and _EXPANDED.search(v))}
    mpirun = Command(("sh", "-c", _WITH_TMPDIR, "sh", *argv), deadline_s, {**env, **quoted.env, _LINE: lines[names[0]]})
    return await _run_with_daemons(session, dict(zip(map(str, addresses), names, strict=True)), lines, mpirun, in_image)


async def _run_with_daemons(
    session: Session, nodes: Mapping[str, str], lines: Mapping[str, str], mpirun: Command, in_image: bool
) -> Answer:
    """`nodes` is by address, the launcher's first. `lines` is what each node's ranks run."""
    launcher = next(iter(nodes.values()))
    waiting = {address: node for address, node in nodes.items() if node != launcher}
    daemons: list[asyncio.Task[None]] = []
    obstacles: list[Obstacle] = []

    async def daemon(node: str, text: str) -> None:
        command = Command(("sh", "-c", text), mpirun.deadline_s + 2 * _GRACE_S, {**mpirun.env, _LINE: lines[node]})
        ended = await attempt(session.ask_unbatched(node, await _started(session, node, command, in_image)))
        if not isinstance(ended, Obstacle):
            if ended.output.ok:
                return
            # A daemon also fails when a rank does, and then mpirun has more to say.
            if ended.output.exit_status != NOT_FOUND and (await asyncio.wait([job], timeout=_GRACE_S))[0]:
                return
            ended = _daemon_failed(ended, launcher)
        # mpirun would wait for this daemon until its deadline, and say nothing.
        obstacles.append(ended)
        job.cancel()

    def relay(line: str) -> None:
        # Each planned node is started once, before any rank can print, so a rank's output cannot start anything.
        mark, address, text = (*line.rstrip("\n").split(" ", 2), "", "")[:3]
        if mark == _MARK and address in waiting:
            daemons.append(asyncio.create_task(daemon(waiting.pop(address), text)))

    job = asyncio.create_task(
        session.ask_unbatched(launcher, await _started(session, launcher, mpirun, in_image), relay)
    )
    try:
        await asyncio.wait([job])
        if job.cancelled():
            raise obstacles[0]
        answer = job.result()
        if daemons:
            await asyncio.wait(daemons, timeout=_GRACE_S)
        if obstacles and not answer.output.ok:
            raise obstacles[0]
        return answer
    finally:
        await cancel_and_wait(job, *daemons)


def _daemon_failed(answer: Answer, launcher: str) -> Obstacle:
    missing = answer.output.exit_status == NOT_FOUND
    summary = f"Open MPI's daemon failed on {answer.node}: {error_text(answer)}."
    remedy = (
        f"Install Open MPI there in the same directory as on {launcher}."
        if missing
        else f"It connects to {launcher} by TCP at any port, on rail 0 if that has IP: let a firewall pass it."
    )
    cause, parts = (causes.TOOL_MISSING, [answer.node]) if missing else (causes.TOOL_FAILED, [answer.node, launcher])
    return Obstacle(fault(cause, parts, summary, remedy, "error", undecided=not missing))


# srun gives every node the same words. After what all commands begin and end with, each word is `NODE:RANK...|WORDS`.
# Its first rank is part of a node's key because results are put down to nodes by rank.
SRUN_RANK = (
    "head=$1 tail=$2 key=$SLURMD_NODENAME:$((SLURM_PROCID - SLURM_LOCALID)); shift 2;"
    ' for own; do case " ${own%%|*} " in *" $key "*) eval "exec $head ${own#*|} $tail";; esac; done;'
    ' echo "ranks are not placed as asked: $key" >&2; exit 1'
)
_SPARE_S = 10
# srun may end the step before Open MPI explains itself, which leaves only its PMIx client's error.
_NO_PLUGIN = re.compile(
    r"MPI type|plugin for mpi/|mpi context|not built with SLURM's PMI|OPAL ERROR: Unreachable in file \w+_client\.c",
    re.IGNORECASE,
)


async def _launch_srun(
    session: Session, settings: Slurm, members: Sequence[Ranks], quoted: Quoted, deadline_s: float, in_image: bool
) -> Answer:
    grant, names = slurm.granted(session), [member.node for member in members]
    library = library_settings(await tcp_network(session, members))
    argv = (
        *WITHOUT_SITE_SETTINGS,
        *(f"OMPI_MCA_{name}={value}" for name, value in library.items()),
        *("sh", "-c", SRUN_RANK, "sh", *srun_table(members, quoted.commands)),
    )
    tasks = Command(argv, deadline_s, {**session.fabric.tools.env, **quoted.env})
    placement = _placement(members, grant.nodes)
    if in_image:
        srun = (await image.container(session, names[0])).running(tasks, placement)
    else:
        srun = slurm.step(session, placement, tasks)
    try:
        answer = await _run_watching_nodes(session, names, srun)
    except Obstacle as obstacle:
        await stop_orphans(session, [name for name in names if name not in obstacle.problem.parts])
        raise
    if not answer.output.ok:
        _raise_srun_error(settings, answer, names)
    return answer


def a_rank_ended_with(answer: Answer, status: int) -> bool:
    """srun's own status is the highest of its ranks', and so that of the ones which it killed afterwards."""
    return bool(re.search(rf"(?m)^srun: error: .*: Exited with exit code {status}$", answer.output.stderr))


async def _run_watching_nodes(session: Session, names: Sequence[str], srun: Command) -> Answer:
    """srun waits for a dead node until Slurm gives it up, minutes later. Our own connection knows within seconds."""

    async def lost(node: str) -> Obstacle | None:
        ended = await attempt(session.nodes.run(node, [Command(("sleep", "infinity"), srun.deadline_s + _SPARE_S)]))
        return ended if isinstance(ended, Obstacle) else None

    job = asyncio.create_task(session.ask_unbatched(names[0], srun))
    watchers = [asyncio.create_task(lost(node)) for node in names[1:]]
    try:
        await asyncio.wait([job, *watchers], return_when=asyncio.FIRST_COMPLETED)
        if obstacle := next((w.result() for w in watchers if w.done() and w.result()), None):
            raise obstacle
        return await job
    finally:
        await cancel_and_wait(job, *watchers)


def _placement(members: Sequence[Ranks], order: Sequence[str]) -> tuple[str, ...]:
    names, total = [member.node for member in members], sum(member.count for member in members)
    if names == list(filter(set(names).__contains__, order)) and len({member.count for member in members}) == 1:
        each = (f"--nodes={len(names)}", f"--ntasks-per-node={members[0].count}", "--distribution=block")
        return (f"--ntasks={total}", f"--nodelist={hostlist(names)}", *each)
    # Otherwise Slurm would number the ranks in its own order of the nodes.
    by_rank = ",".join(member.node for member in members for _ in range(member.count))
    return (f"--ntasks={total}", f"--nodelist={by_rank}", "--distribution=arbitrary")


def srun_table(members: Sequence[Ranks], commands: Sequence[Sequence[str]]) -> list[str]:
    """Every node receives all of it, so what the quoted commands share is written once."""
    head = _shared(commands)
    tail = _shared([command[len(head) :][::-1] for command in commands])[::-1]
    keys: dict[str, list[str]] = defaultdict(list)
    first_ranks = accumulate((member.count for member in members), initial=0)
    for member, command, rank in zip(members, commands, first_ranks, strict=False):
        keys[" ".join(command[len(head) : len(command) - len(tail)])].append(f"{member.node}:{rank}")
    return [" ".join(head), " ".join(tail), *(f"{' '.join(nodes)}|{own}" for own, nodes in keys.items())]


def _shared(commands: Sequence[Sequence[str]]) -> list[str]:
    return [words[0] for words in takewhile(lambda words: len(set(words)) == 1, zip(*commands, strict=False))]


async def stop_orphans(session: Session, others: Sequence[str]) -> None:
    """With one of its nodes gone, a step may not end, and its ranks would keep their GPUs through the next test."""
    job = slurm.granted(session).job
    for node in others[:1]:
        listed = await attempt(session.run(node, "squeue", "-h", "-s", "-j", job, "-w", node, "-o", "%i"))
        if not isinstance(listed, Obstacle) and (steps := re.findall(rf"(?m)^{job}\.\d+$", listed.output.stdout)):
            await attempt(slurm.cancel(session, node, "--signal=KILL", *steps))
            await asyncio.sleep(_ORPHANS_S)


def _raise_srun_error(settings: Slurm, answer: Answer, names: Sequence[str]) -> None:
    """Raise what is srun's own trouble. What the ranks printed is for the caller to judge."""
    if answer.output.ending == "missing":
        answer.ran("srun")
    if _NO_PLUGIN.search(answer.output.stderr):
        summary = f"srun --mpi={settings.mpi} cannot start this MPI: {slurm.error_text(answer)}."
        remedy = "Set `slurm: {mpi: ...}` to one that `srun --mpi=list` shows and that your Open MPI was built with."
    elif "Unable to create step" in answer.output.stderr or "srun: unrecognized option" in answer.output.stderr:
        summary = f"Slurm did not start the job: {slurm.error_text(answer)}."
        remedy = "Run the command in the evidence by hand, and check `slurm: {srun: ...}` in the inventory."
    else:
        return
    raise Obstacle(fault(causes.LAUNCH_REFUSED, tuple(names), summary, remedy, "error"))


def tools(fabric: Fabric) -> tuple[str, ...]:
    """What every node needs for `launch`."""
    return ("srun",) if _by_srun(fabric) else ("mpirun",)


def _by_srun(fabric: Fabric) -> Slurm | None:
    """An image's MPI need not understand the site's Slurm, so its own mpirun starts the ranks. pyxis has only srun."""
    return None if "mpirun" in image.may_hold(fabric) else fabric.slurm


async def launch(session: Session, members: Sequence[Ranks], deadline_s: float) -> Answer:
    """Run the job from its first node, with ranks in the members' order, and return what they all printed.

    Jobs on disjoint nodes may run at once.
    """
    in_image = bool(await image.holding(session, members[0].node, members[0].argv[0]))
    commands = await asyncio.gather(
        *(_rank_command(session, m.node, m.argv, m.env, in_image=in_image) for m in members)
    )
    quoted = Quoted.of(commands)
    if settings := _by_srun(session.fabric):
        answer = await _launch_srun(session, settings, members, quoted, deadline_s, in_image)
    else:
        answer = await _launch_mpirun(session, members, quoted, deadline_s, in_image)
    if answer.output.exit_status == NOT_FOUND or a_rank_ended_with(answer, NOT_FOUND):
        await find_unstartable(session, members)
    return answer
