"""mpirun's command line, and the process that each of its slots starts."""

from dataclasses import dataclass, field

from orchestrator.sim.process import Process
from orchestrator.sim.tools.nccl.job import Start
from orchestrator.sim.tools.nccl.rates import COLLECTIVES
from orchestrator.sim.tools.shell import split_settings

RULE = "-" * 74
_SWITCHES = {"--allow-run-as-root", "--leave-session-attached"}
_VALUES = {"-np": 1, "-n": 1, "-H": 1, "--host": 1, "-x": 1, "--bind-to": 1, "--mca": 2, "-mca": 2}


def boxed(*lines: str) -> tuple[str, ...]:
    return (RULE, *lines, RULE)


@dataclass(frozen=True)
class Slot:
    host: str
    env: dict[str, str]
    argv: list[str]


@dataclass
class Request:
    slots: list[Slot] = field(default_factory=list)
    switches: set[str] = field(default_factory=set)
    mca: dict[str, str] = field(default_factory=dict)


def read_request(process: Process, args: list[str]) -> Request:
    request = Request()
    contexts: list[list[str]] = [[]]
    for word in args:
        if word == ":":
            contexts.append([])
        else:
            contexts[-1].append(word)
    for words in contexts:
        _read_context(process, request, words)
    inherited = {name.removeprefix("OMPI_MCA_"): v for name, v in process.env.items() if name.startswith("OMPI_MCA_")}
    request.mca = inherited | request.mca
    return request


def _read_context(process: Process, request: Request, words: list[str]) -> None:
    """One part between colons. Its -x reaches its own processes only."""
    flags: dict[str, str] = {}
    env: dict[str, str] = {}
    while words and words[0].startswith("-"):
        flag, count = words[0], _VALUES.get(words[0], 0)
        values, words = words[1 : count + 1], words[count + 1 :]
        if len(values) < count or not (count or flag in _SWITCHES):
            process.not_modelled([flag])
        if not count:
            request.switches.add(flag)
        elif count == 2:
            if values[0] in request.mca:
                process.fail(*boxed("The following MCA parameter has been listed multiple times", f"  {values[0]}"))
            request.mca[values[0]] = values[1]
        elif flag == "-x":
            name, equals, value = values[0].partition("=")
            env[name] = value if equals else process.env.get(name, "")
        else:
            flags[{"-n": "-np", "--host": "-H"}.get(flag, flag)] = values[0]
    if not words:
        process.fail(*boxed("mpirun could not find anything to do."))
    request.slots += [Slot(host, env, words) for host in _placement(process, flags)]


def _placement(process: Process, flags: dict[str, str]) -> list[str]:
    here = f"{process.host.name}:{process.host.cores}"
    hosts = [(entry.partition(":")[0], entry.partition(":")[2] or "1") for entry in flags.get("-H", here).split(",")]
    wanted = flags.get("-np", "0")
    if not all(text.isdecimal() for text in (wanted, *(slots for _, slots in hosts))):
        process.not_modelled([word for pair in flags.items() for word in pair])
    places = [name for name, slots in hosts for _ in range(int(slots))]
    if int(wanted) > len(places):
        process.fail(*boxed(f"There are not enough slots available in the system to satisfy the {wanted}", "slots"))
    return places[: int(wanted) or None]


def start(mpirun: Process, parent: Process, slot: Slot) -> Start:
    """Follow env, taskset and the site's prefix to the benchmark. `parent` is mpirun or orted on that node."""
    env, argv, wrapper = parent.env | slot.env, slot.argv, None
    while True:
        word, *args = parent.unwrap(argv)
        program = parent.find(word)
        if not program and wrapper:
            mpirun.fail(f"{wrapper}: '{word}': No such file or directory", status=127)
        if not program:
            lines = ("mpirun was unable to find the specified executable file", f"Node:       {parent.host.name}")
            mpirun.fail(*boxed(*lines, f"Executable: {word}"), status=132)
        if program in COLLECTIVES:
            return Start(parent.host, env, program, args)
        if program == "env" and args[:1] == ["-u"] and args[1:]:
            env, args = {name: value for name, value in env.items() if name != args[1]}, args[2:]
        settings, argv = split_settings(args) if program == "env" else ({}, args[2:])
        if program not in ("env", "taskset") or not argv:
            mpirun.not_modelled(slot.argv)
        env, wrapper = env | settings, program
