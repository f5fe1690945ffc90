"""systemctl, and as much of a unit file as a service that runs a few commands at boot needs."""

import re
from contextlib import suppress

from orchestrator.sim import sysfs
from orchestrator.sim.hosts import Host
from orchestrator.sim.process import Exit, Process, installed

UNITS = "/etc/systemd/system"


def _values(text: str, key: str) -> list[str]:
    return re.findall(rf"^{key}=(.*)", text.replace("\\\n", " "), re.MULTILINE)


def _commands(text: str) -> list[list[str]]:
    def word(written: str) -> str:
        plain = written.strip("'").replace("%%", "%").replace("$$", "$")
        return re.sub(r"\\x(..)", lambda code: chr(int(code[1], 16)), plain)

    return [list(map(word, re.findall(r"'[^']*'|\S+", line))) for line in _values(text, "ExecStart")]


@installed("systemctl")
async def systemctl(process: Process, args: list[str]) -> None:
    files = process.host.files
    if not process.root and args[0] != "show":
        process.fail("Failed to connect to bus: Interactive authentication required.")
    match args:
        case ["--no-reload", "enable" | "disable" as verb, unit] if unit not in files[UNITS]:
            process.fail(f"Failed to {verb} unit: Unit file {unit} does not exist.")
        case ["--no-reload", "enable", unit]:
            for wanter in " ".join(_values(files[UNITS][unit], "WantedBy")).split():
                files.setdefault(f"{UNITS}/{wanter}.wants", {})[unit] = ""
        case ["--no-reload", "disable", unit]:
            for directory in [each for each in files if each.endswith(".wants")]:
                files[directory].pop(unit, None)
                if not files[directory]:
                    del files[directory]
        case ["show", "--property=NeedDaemonReload", _]:
            process.say("NeedDaemonReload=no")
        case ["stop" | "reset-failed", _]:
            pass
        case _:
            process.not_modelled(args)


async def verify(process: Process, args: list[str]) -> None:
    """The script that gives `systemd-analyze verify` a unit's name and text."""
    unit, text = args
    for program in (argv[0].lstrip("-") for argv in _commands(text)):
        if program != "/bin/sh" and not process.find(program):
            process.fail(f"{unit}: Command {program} is not executable: No such file or directory")


def enabled_units(host: Host) -> list[str]:
    running = "/run/systemd/system" in host.files
    return list(host.files.get(f"{UNITS}/multi-user.target.wants", ())) if running else []


async def start(process: Process, unit: str) -> None:
    text, files = process.host.files[UNITS].get(unit, ""), sysfs.snapshot(process.world, process.host)
    if all(files.find(path.replace("%%", "%")) for path in _values(text, "ConditionPathExists")):
        for program, *args in _commands(text):
            with suppress(*[Exit] * program.startswith("-")):
                await process.exec(["sh" if program == "/bin/sh" else program.lstrip("-"), *args], "{}: not found")


async def set_tos(process: Process, args: list[str]) -> None:
    """The unit's script, which finds an interface's RDMA device."""
    netdev, number, program, tos = args
    device = next((port.device for port in process.host.ports if port.name == netdev), None) or process.fail()
    await process.exec([program, "-d", device, "-p", number, "-t", tos], "railcheck-tos: 1: {}: not found")
