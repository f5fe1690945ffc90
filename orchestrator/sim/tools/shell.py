"""The small programs that every Linux has."""

import re
import shlex
from functools import lru_cache

from orchestrator.sim import sysfs, versions
from orchestrator.sim.process import Exit, Process, installed
from orchestrator.sim.tools import dmesg, managers, storage, systemd

_TRIES = 30


async def _self_undoing(process: Process, args: list[str]) -> None:
    seconds, change, *undo = args
    if error_text := await _error_of(process, change):
        process.say(f"refused: {error_text}")
    else:
        process.say("held")
    try:
        await process.world.clock.sleep(float(seconds))
    finally:
        process.world.clock.catch_up()
        tries = _TRIES
        for line in () if error_text else undo:
            while await _error_of(process, line) and (tries := tries - 1) > 0:
                await process.world.clock.sleep(1)


async def _error_of(process: Process, line: str) -> str:
    """Run a command, and give what it said if it failed."""
    child = Process(process.world, process.host, process.root, dict(process.env), process.pid + 1)
    try:
        await child.exec(shlex.split(line), "sh: 1: eval: {}: not found")
    except Exit as end:
        return "\n".join(child.stderr or [f"exit status {end.status}"]) if end.status else ""
    return ""


@installed("true")
async def true(process: Process, args: list[str]) -> None:
    """Succeed, whatever the arguments."""


@installed("id")
async def user_id(process: Process, args: list[str]) -> None:
    if args != ["-u"]:
        process.not_modelled(args)
    process.say("0" if process.root else "1000")


@installed("printenv")
async def printenv(process: Process, args: list[str]) -> None:
    process.say(*(process.env[name] for name in args if name in process.env))
    if not set(args) <= process.env.keys():
        raise Exit(1)


@installed("rm")
async def rm(process: Process, args: list[str]) -> None:
    flags, paths = process.options(args, "fr")
    disk = storage.volume(process.world, process.host)
    for path in paths:
        directory, _, name = path.rpartition("/")
        if path in disk.made:
            if ("-r", "") not in flags:
                process.fail(f"rm: cannot remove '{path}': Is a directory")
            disk.remove(path)
        elif name not in process.host.files.get(directory, {}):
            if ("-f", "") not in flags:
                process.fail(f"rm: cannot remove '{path}': No such file or directory")
        elif process.root:
            del process.host.files[directory][name]
        else:
            process.fail(f"rm: cannot remove '{path}': Permission denied")


@installed("chmod")
async def chmod(process: Process, args: list[str]) -> None:
    """Modes are not kept."""
    directory, _, name = args[-1].rpartition("/")
    if name not in process.host.files.get(directory, {}):
        process.fail(f"chmod: cannot access '{args[-1]}': No such file or directory")


def split_settings(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """The leading NAME=VALUE words, and the rest."""
    count = next((n for n, word in enumerate(words) if "=" not in word), len(words))
    return dict(word.split("=", 1) for word in words[:count]), words[count:]


@installed("env")
async def env(process: Process, args: list[str]) -> None:
    if args[:1] == ["-C"] and len(args) > 1:
        if args[1] not in storage.volume(process.world, process.host).made:
            process.fail(f"env: cannot change directory to '{args[1]}': No such file or directory", status=125)
        process.env["PWD"], args = args[1], args[2:]
    settings, argv = split_settings(args)
    if not argv or argv[0].startswith("-"):
        process.not_modelled(args)
    process.env |= settings
    await process.exec(argv, "env: '{}': No such file or directory")


_SCRIPTS = {
    "railcheck-hold": _self_undoing,
    "railcheck-netplan": managers.wired_definitions,
    "railcheck-verify": systemd.verify,
    "railcheck-tos": systemd.set_tos,
}


@installed("sh")
async def sh(process: Process, args: list[str]) -> None:
    """One simple command after some search paths, a script that only wraps its arguments, or one that has a name."""
    if len(args) > 3 and args[0] == "-c" and args[2] in _SCRIPTS:
        await _SCRIPTS[args[2]](process, args[3:])
        return
    if len(args) == 4 and (args[0], args[2]) == ("-c", "railcheck-xid"):
        await dmesg.xid_lines(process, args[3])
        return
    wrappers = ('"$@" & wait $!', '"$@" <>/dev/stdin')
    if len(args) > 3 and args[0] == "-c" and (args[1].endswith(wrappers) or args[2] == "railcheck-burn"):
        await process.exec(args[3:], "sh: 1: {}: not found")
        return
    if len(args) != 2 or args[0] != "-c":
        process.not_modelled(args)
    try:
        argv = _simple_command(args[1]) or process.not_modelled(args)
    except ValueError:
        process.fail("sh: 1: Syntax error: Unterminated quoted string", status=2)
    await process.exec(argv, "sh: 1: {}: not found")


@lru_cache
def _simple_command(script: str) -> tuple[str, ...]:
    """Its words; none if it is more than that."""
    lexer = shlex.shlex(re.sub(r"^(?:\s*(\w*PATH)=\S* ; export \1 ;)+", "", script), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words, punctuation = tuple(lexer), set(lexer.punctuation_chars)
    return () if any(set(word) <= punctuation for word in words if word) else words


@lru_cache
def _lowest_cpu(cpus: str) -> int | None:
    return min(map(int, re.findall(r"\d+", cpus))) if re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", cpus) else None


@installed("taskset")
async def taskset(process: Process, args: list[str]) -> None:
    if len(args) < 3 or args[0] != "-c":
        process.not_modelled(args)
    if (lowest := _lowest_cpu(args[1])) is None:
        process.fail(f"taskset: failed to parse CPU list: {args[1]}")
    if lowest >= process.host.cores:
        process.fail(f"taskset: failed to set pid {process.pid}'s affinity: Invalid argument")
    await process.exec(args[2:], "taskset: failed to execute {}: No such file or directory")


@installed("ldd")
async def ldd(process: Process, args: list[str]) -> None:
    if len(args) != 1 or args[0].startswith("-"):
        process.not_modelled(args)
    # It does not search PATH.
    program = process.find(args[0]) if "/" in args[0] else None
    if program is None:
        process.fail(f"ldd: {args[0] if '/' in args[0] else f'./{args[0]}'}: No such file or directory")
    linked = ["libnccl.so.2"] if "_perf" in program else ["libibverbs.so.1"] if program.startswith("ib") else []
    process.say("\tlinux-vdso.so.1 (0x00007ffd5a1f2000)")
    for index, name in enumerate([*linked, "libc.so.6"]):
        process.say(f"\t{name} => {versions.LIBRARIES}/{name} (0x00007f3c{index}2400000)")


@installed("readlink")
async def readlink(process: Process, args: list[str]) -> None:
    if len(args) != 2 or args[0] != "-f" or not args[1].startswith("/"):
        process.not_modelled(args)
    found = sysfs.snapshot(process.world, process.host).find(args[1])
    if not found:
        process.fail()
    process.say(found[0][1])


@installed("grep")
async def grep(process: Process, args: list[str]) -> None:
    """Of NCCL's library, only its version string is modelled."""
    if args[:2] != ["-aoE", "-m1"] or args[3:] != [f"{versions.LIBRARIES}/libnccl.so.2"]:
        process.not_modelled(args)
    found = re.search(args[2], "NCCL version {}.{}.{}+cuda13.0".format(*process.host.software.nccl_version))
    process.say(found[0] if found else process.fail())
