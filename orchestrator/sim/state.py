"""State that only one tool and its faults know about."""

from functools import cached_property
from typing import Any, TypeVar

T = TypeVar("T")


class Stateful:
    @cached_property
    def _states(self) -> dict[type, Any]:
        return {}

    def state(self, kind: type[T]) -> T:
        """This part's own instance of a class whose defaults describe a healthy part."""
        own: T | None = self._states.get(kind)
        if own is None:
            own = self._states[kind] = kind()
        return own
