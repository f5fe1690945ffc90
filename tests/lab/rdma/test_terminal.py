"""The questions that railcheck asks of a person at a terminal."""

import os
import pty
import select
import subprocess
import termios

from tests.lab.rdma.command import PROGRAM

CURSOR_UP = "\x1b[1A"


def read_until(terminal, text):
    shown = b""
    while text.encode() not in shown:
        assert select.select([terminal], [], [], 120)[0], shown
        shown += os.read(terminal, 1)
    return shown.decode()


def echoes(terminal):
    return bool(termios.tcgetattr(terminal)[3] & termios.ECHO)


def test_new_keys_are_confirmed_and_ctrl_c_at_the_password_gives_the_terminal_back(lab, railcheck, tmp_path):
    stranger = tmp_path / "ssh_config"
    stranger.write_text(lab.ssh_config.read_text().replace(str(lab.directory), str(tmp_path)))
    railcheck.inventory.write_text(railcheck.inventory.read_text().replace(str(lab.ssh_config), str(stranger)))
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(["setsid", "--ctty", PROGRAM, "run"], cwd=tmp_path, env=railcheck.env, **streams)
    try:
        for _ in lab.nodes:
            assert "SHA256:" in read_until(ours, "[y/N] ")
            os.write(ours, b"y\n")
            assert CURSOR_UP not in read_until(ours, "Run "), "the progress erased the question"
        read_until(ours, "password for")
        assert not echoes(theirs)
        os.write(ours, b"\x03")
        read_until(ours, "Verdict")
        assert process.wait(60) == 130
        assert echoes(theirs)
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
    assert len((tmp_path / "known_hosts").read_text().splitlines()) == 2
