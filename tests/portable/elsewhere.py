"""Runs commands with what Windows lacks taken away, and prints the name of every file that they made.

It is a program of its own, since what it takes away cannot be put back.
"""

import asyncio
import importlib
import json
import os
import pkgutil
import shlex
import signal
import stat
import sys
from contextlib import redirect_stdout
from pathlib import Path

MODULES = "crypt curses fcntl grp pty pwd readline resource syslog termios tty"
SIGNALS = {"SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM", "SIG_DFL", "SIG_IGN"}
FUNCTIONS = {
    os: "chown fchown fork getegid geteuid getgid getloadavg getpgid getuid killpg mkfifo nice setsid statvfs sync "
    "sysconf uname fdatasync sched_getaffinity O_DIRECTORY",
    signal: "alarm pause pthread_kill pthread_sigmask setitimer siginterrupt",
}
PACKAGES = ("orchestrator", "parsers")
made = set()


def take_away():
    sys.modules.update(dict.fromkeys(MODULES.split()))
    for name in [name for name in dir(signal) if name.startswith("SIG") and name not in SIGNALS]:
        delattr(signal, name)
    for module, names in FUNCTIONS.items():
        for name in names.split():
            vars(module).pop(name, None)
    asyncio.SelectorEventLoop.add_signal_handler = asyncio.AbstractEventLoop.add_signal_handler
    fsync = os.fsync

    def fsync_files_only(descriptor):
        assert not stat.S_ISDIR(os.fstat(descriptor).st_mode), "Windows cannot open a directory"
        fsync(descriptor)

    os.fsync = fsync_files_only


def note(event, args):
    assert event != "os.symlink", "Windows lets only an administrator make a symbolic link"
    if event in ("os.rename", "os.link"):
        made.add(os.fspath(args[1]))
    elif event == "os.mkdir" or (event == "open" and args[2] & os.O_CREAT and not isinstance(args[0], int)):
        made.add(os.fspath(args[0]))


def import_everything():
    for name in PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)


def main():
    # Libraries ask which system this is as they load, and then expect all of Linux. So only ours are loaded again.
    import_everything()
    importlib.import_module("pandas")  # railcheck loads it only when it is needed.
    for name in [name for name in sys.modules if name.partition(".")[0] in PACKAGES]:
        del sys.modules[name]
    take_away()
    import_everything()
    sys.addaudithook(note)
    railcheck = sys.modules["orchestrator.cli"].main
    # What Windows gives to output that is sent to a file.
    with Path("printed").open("w", encoding="cp1252", newline="\r\n") as printed, redirect_stdout(printed):
        statuses = {line: railcheck(shlex.split(line)) for line in sys.argv[1:]}
    print(json.dumps({"statuses": statuses, "made": sorted(made)}))


if __name__ == "__main__":
    main()
