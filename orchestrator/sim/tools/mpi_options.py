"""mpirun's command line."""

from collections import Counter
from dataclasses import dataclass, field

from orchestrator.sim.process import Process
from orchestrator.sim.tools.mpi_job import boxed, mca_of

_SWITCHES = {"--allow-run-as-root", "--leave-session-attached"}
_VALUES = {"-np": 1, "-n": 1, "-H": 1, "--host": 1, "-x": 1, "--bind-to": 1, "--mca": 2, "-mca": 2}


@dataclass(frozen=True)
class Slots:
    """Processes that run one command on one host."""

    host: str
    count: int
    env: dict[str, str]
    argv: list[str]


@dataclass
class Request:
    slots: list[Slots] = field(default_factory=list)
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
    request.mca = mca_of(process.env) | request.mca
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
    request.slots += [Slots(host, count, env, words) for host, count in Counter(_placement(process, flags)).items()]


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
