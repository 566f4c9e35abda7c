"""Copy a result that has arrived in private memory into `out`, without stalling the loop."""

from typing import Any

from actormpi.actor.routine import Routine
from actormpi.base.out_buffers import copy_some, fill


async def copy_in_steps(routine: Routine, copies: list[Any]) -> bool:
    """Do the copies that `fill` has left. False means that a cancelled wait has cut them short."""
    while not copy_some(copies):
        await routine.pause()
        if routine.released:
            return False
    return True


async def fill_in_steps(routine: Routine, out: Any, value: Any) -> Any:
    """Return `fill(out, value)`, or `value` itself if the caller has taken `out` back."""
    copies: list[Any] = []
    filled = fill(None if routine.released else out, value, copies)
    return filled if await copy_in_steps(routine, copies) else value
