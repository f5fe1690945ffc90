"""Where in a run a request is made. The same command means something else in another step, round or attempt."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CURRENT = ContextVar("scene", default="")
_LASTING = ContextVar("lasting", default=False)
REPEAT = "repeat"
"""Begins the name of a scene in which a round is measured once more."""


def current() -> str:
    return _CURRENT.get()


@contextmanager
def scene(name: str) -> Iterator[None]:
    """Holds for this task, and for those that it starts meanwhile."""
    token = _CURRENT.set(name)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def lasting() -> bool:
    """Whether what is being asked holds for the whole run, so that another scene's answer would do."""
    return _LASTING.get()


@contextmanager
def learning() -> Iterator[None]:
    token = _LASTING.set(True)
    try:
        yield
    finally:
        _LASTING.reset(token)
