"""Output that cannot be written must not pass for a verdict."""

import errno
import os
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and Linux's terminals")


@contextmanager
def broken(how):
    """Closing it flushes it, as Python does to the standard streams at its exit."""
    if how == "full":
        near = os.open("/dev/full", os.O_WRONLY)
    else:
        far, near = os.pipe() if how == "pipe" else os.openpty()
        os.close(far)
    with os.fdopen(near, "w", encoding="utf-8") as stream:
        yield stream


@pytest.fixture
def run(railcheck, tmp_path):
    (tmp_path / "fabric.yaml").write_text("nodes: [a]\ngpus: 1\n")
    return lambda *args: railcheck("run", "--sim", "--steps", "1", *args)


@pytest.mark.parametrize("how", ["pipe", "terminal", "full"])
def test_progress_that_cannot_be_written_changes_nothing(run, how):
    with broken(how) as stream, redirect_stderr(stream):
        outcome = run("--json")
    assert (outcome.exit_status, outcome.json["verdict"]) == (0, "pass")


@pytest.mark.parametrize("how", ["pipe", "terminal"])
@pytest.mark.parametrize(("args", "exit_status"), [((), 0), (("--json", "--no-such-option"), 2)])
def test_a_reader_that_left_changes_nothing(run, how, args, exit_status):
    with broken(how) as stream, redirect_stdout(stream):
        assert run(*args).exit_status == exit_status


@pytest.mark.parametrize("args", [(), ("--json",), ("--events",)])
def test_an_answer_that_does_not_fit_on_the_disk_is_an_error_on_stderr(run, args):
    with broken("full") as stream, redirect_stdout(stream):
        outcome = run(*args)
    assert (outcome.exit_status, os.strerror(errno.ENOSPC) in outcome.stderr) == (3, True)
