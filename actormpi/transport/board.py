"""The page of shared memory on which one end of a link announces its single-copy transfers.

It has a slot for each RTS frame whose body the receiver may copy itself:

    claims  generation (21 bits) | PUSHED | SHUT | ENGAGED | back (20 bits) | front (20 bits)
    done    how many claimed chunks have been copied
    key     the message's source and ticket
    source  the address in the sender; target: that in the receiver, or 0 if it copies alone
    array   the size of the sender's whole array
"""

from __future__ import annotations

import cython
from cython.cimports.actormpi.base.native import compare_swap, load

# A board: five words about the process, then the slots, a cache line each.
COOKIE_ADDRESS = cython.declare(cython.size_t, 0)
COOKIE = cython.declare(cython.size_t, 8)
ARENA_COUNT = cython.declare(cython.size_t, 16)
SCRATCH = cython.declare(cython.size_t, 24)
STALLED = cython.declare(cython.size_t, 32)  # When a spin last failed, and on which core.
SLOTS = cython.declare(cython.Py_ssize_t, 63)
BOARD = cython.declare(cython.size_t, 4096)
# A slot.
DONE = cython.declare(cython.size_t, 8)
KEY = cython.declare(cython.size_t, 16)
SOURCE = cython.declare(cython.size_t, 24)
TARGET = cython.declare(cython.size_t, 32)
ARRAY = cython.declare(cython.size_t, 40)
# Its first word.
COUNT = cython.declare(cython.size_t, 0xFFFFF)
BACK = cython.declare(cython.size_t, 0x100000)
ENGAGED = cython.declare(cython.size_t, 0x10000000000)
SHUT = cython.declare(cython.size_t, 0x20000000000)
PUSHED = cython.declare(cython.size_t, 0x40000000000)  # The sender asks to copy alone.


def claimed(word: cython.size_t) -> cython.size_t:
    return (word & COUNT) + (word >> 20 & COUNT)


def change(slot: cython.size_t, flags: cython.size_t, less: cython.size_t) -> cython.size_t:
    """Set `flags` in a slot's first word and subtract `less`, atomically. Return the new word."""
    word: cython.size_t = load(slot)
    while not compare_swap(slot, word, (word | flags) - less):
        word = load(slot)
    return (word | flags) - less
