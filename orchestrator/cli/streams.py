"""Standard streams whose far end can go away in the middle of a run."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr
from typing import Any, TextIO, cast

# Windows reports a write to a closed pipe as an invalid argument.
_PIPE_CLOSED = {errno.EPIPE, errno.EINVAL} if sys.platform == "win32" else {errno.EPIPE}


@contextmanager
def reader_may_leave() -> Iterator[None]:
    """As under `| head`, or when a terminal hangs up. That must neither end a run nor change its exit status."""
    try:
        yield
    except OSError as error:
        hung_up = error.errno == errno.EIO and stat.S_ISCHR(os.fstat(sys.stdout.fileno()).st_mode)
        if error.errno not in _PIPE_CLOSED and not hung_up:
            raise
        _abandon(sys.stdout)


def end_stdout(text: str) -> bool:
    """Write the last of standard output, and say whether that worked. It may be a file on the disk that filled."""
    try:
        print(text, end="", flush=True)
    except OSError:
        _abandon(sys.stdout)
        return False
    return True


def dispensable_stderr() -> AbstractContextManager[TextIO]:
    """Progress that cannot be shown, for whatever reason, is no reason to lose the run."""
    return redirect_stderr(cast(TextIO, sys.stderr and _Dispensable(sys.stderr)))


class _Dispensable:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            _abandon(self._stream)
        return len(text)


def _abandon(stream: TextIO) -> None:
    """Python would try what is left in the buffer again as it exits, and then make the exit status 120."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
