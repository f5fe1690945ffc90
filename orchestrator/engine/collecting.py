"""Keeps Python's garbage collector from walking a run's results over and over."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# More than a round on 128 nodes holds. It frees nearly all of them without the collector's help.
_YOUNG_OBJECTS = 700_000


@contextmanager
def seldom_collecting() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(_YOUNG_OBJECTS, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
