"""Holds the state of many streams where compiled code can reach it, so that one call serves a whole batch."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from streamseg.jit import TypedList, borrowed, compiled

_State = TypeVar("_State")


class Table(Generic[_State]):
    """Compiled code takes `states` and finds a state at its slot. Python and it share the arrays in a state."""

    def __init__(self, blank: _State) -> None:
        self.states: Sequence[_State] = _new_states(blank)
        self._blank, self._free = blank, [0]
        self._owned: dict[int, _State] = {}  # `states` only borrows their arrays.

    def add(self, state: _State) -> int:
        slot = self._free.pop() if self._free else len(self._owned)
        self._owned[slot] = state
        _put(self.states, slot, state)
        return slot

    def remove(self, slot: int) -> None:
        _put(self.states, slot, self._blank)
        del self._owned[slot]
        self._free.append(slot)


@compiled
def _new_states(first: Any) -> Any:
    states = TypedList()
    states.append(first)
    return states


@compiled
def _put(states: Any, slot: int, state: Any) -> None:
    if slot == len(states):
        states.append(borrowed(state))
    else:
        states[slot] = borrowed(state)
