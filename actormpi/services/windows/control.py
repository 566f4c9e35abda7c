"""The layout of a rank's control memory, which the other ranks of its host map.

Each part begins a cache line.

    latches     16 of a line each: see `region`
    OPEN        1 until the owner withdraws its array
    ADDRESS     the array's address at its owner, once others may use it there; else 0
    SHAPE       the number of axes, and their lengths
    TICKETS     with EXPOSED and LOCK_WORDS, the lock table: see `locks`
    signals     a line, and three counters for each rank: see `signals`
    guards      a line for each origin, nonzero while that is inside a plain copy
    staging     only if the array cannot be mapped: see `staging`
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_address
from cython.cimports.actormpi.base.native import load, store

from actormpi.base.arena import alloc

LATCHES = 16
OPEN = 64 * LATCHES
ADDRESS = OPEN + 8
SHAPE = OPEN + 16
TICKETS = OPEN + 576  # numpy allows 64 axes.
EXPOSED = TICKETS + 8
LOCK_WORDS = TICKETS + 16
STAGING_BYTES = 128 + 4096


def counters_span(ranks: cython.long) -> cython.size_t:
    """Return the bytes of a word for each rank, in whole cache lines."""
    return 8 * ranks + 63 & ~63


def signals_offset(ranks: cython.long) -> cython.size_t:
    return TICKETS + counters_span(ranks + 2)


def guard_offset(ranks: cython.long, origin: cython.long) -> cython.size_t:
    return signals_offset(ranks) + 64 + 3 * counters_span(ranks) + 64 * origin


def staging_offset(ranks: cython.long) -> cython.size_t:
    return guard_offset(ranks, ranks)


def control_size(ranks: cython.long, shared: cython.bint) -> cython.size_t:
    return staging_offset(ranks) + (0 if shared else STAGING_BYTES)


def new_control(ranks: cython.long, array: Any, shared: cython.bint) -> Any:
    """Return the control memory for `array`, which other ranks will map if it is `shared`."""
    memory = alloc(control_size(ranks, shared), np.uint8)
    control: cython.size_t = array_address(memory)
    store(control + OPEN, 1)
    if shared:
        store(control + ADDRESS, array_address(array))
        index: cython.size_t
        for index, number in enumerate((array.ndim, *array.shape)):
            store(control + SHAPE + 8 * index, number)
    return memory


def shape_in(control: cython.size_t) -> tuple[Any, ...]:
    axes: cython.size_t = load(control + SHAPE)
    return tuple([load(control + SHAPE + 8 + 8 * axis) for axis in range(axes)])
