"""Choose the path of a large message between two processes of one host. No I/O happens here.

    RING    Two copies, through the link's ring. The sender's and the receiver's overlap.
    CMA     One copy, by process_vm_readv or process_vm_writev (cross memory attach).
    MAPPED  One memcpy, where the sender's array is `alloc` memory.

Where neither the ring nor CMA always wins, a `PathTuner` decides from earlier messages' times.
"""

from __future__ import annotations

import cython

from actormpi.transport.path_tuner import PathTuner

RING = cython.declare(cython.int, 0)
CMA = cython.declare(cython.int, 1)
MAPPED = cython.declare(cython.int, 2)
TUNED = cython.declare(cython.int, 3)  # Not a path: ask the tuner.
PATH_NAMES = ("ring", "cma", "mapped")

# The thresholds.
# Up to this size a message is sent eagerly, through the ring, while credit lasts.
EAGER_MAX_BYTES = cython.declare(cython.Py_ssize_t, 256 << 10)
# Below this size the ring always beats a single copy.
SINGLE_COPY_MIN_BYTES = cython.declare(cython.Py_ssize_t, 32 << 10)
# numpy gives an array of this size huge pages, on which CMA is twice as fast.
HUGE_PAGES_MIN_BYTES = cython.declare(cython.Py_ssize_t, 4 << 20)
# From this size on the data has left the cache, and one copy always beats two.
UNCACHED_MIN_BYTES = cython.declare(cython.Py_ssize_t, 32 << 20)
# A collective's eager sends beyond this total would push each other out of the cache.
BURST_MAX_BYTES = cython.declare(cython.Py_ssize_t, 512 << 10)
# What one end of a single copy claims at a time.
CHUNK_MIN_BYTES = cython.declare(cython.Py_ssize_t, 128 << 10)
CHUNK_MAX_BYTES = cython.declare(cython.Py_ssize_t, 512 << 10)
# The largest put or get that is done by one CMA call, during which nothing else moves.
RMA_CMA_MAX_BYTES = cython.declare(cython.Py_ssize_t, 2 << 20)
# A ring larger than a core's own cache moves bulk data twice as fast: by the time a line is
# written again it has left the reader's cache, and need not be taken from there.
RING_MAX_BYTES = 2 << 20
OVERSUBSCRIBED_RING_MAX_BYTES = 256 << 10  # Processes that share a core do best within its cache.
RING_MIN_BYTES = 64 << 10
HOST_RINGS_MAX_BYTES = 128 << 20  # All rings of a host, as far as RING_MIN_BYTES allows.


def ring_capacity(processes: int, oversubscribed: bool) -> int:
    """Return the size of each ring on a host, a power of two."""
    share = HOST_RINGS_MAX_BYTES // processes**2
    most = OVERSUBSCRIBED_RING_MAX_BYTES if oversubscribed else RING_MAX_BYTES
    return min(max(1 << share.bit_length() >> 1, RING_MIN_BYTES), most)


def floods(nbytes: cython.Py_ssize_t, count: cython.Py_ssize_t) -> cython.bint:
    """Say whether `count` such sends on an oversubscribed host should wait for their receives.

    Each is then copied once. Sent eagerly, they would fill more rings than the cache holds.
    """
    return nbytes >= SINGLE_COPY_MIN_BYTES and nbytes * count > BURST_MAX_BYTES


class PathPolicy:
    """The choices for the messages that arrive on one link."""

    pinned: cython.int  # RING or CMA; otherwise TUNED.
    oversubscribed: cython.bint
    tuners: dict[int, PathTuner]

    def __init__(self, shm_copy: str, oversubscribed: bool) -> None:
        self.pinned = TUNED if shm_copy == "auto" else PATH_NAMES.index(shm_copy)
        self.oversubscribed = oversubscribed
        self.tuners = {}

    def choose_path(
        self,
        nbytes: cython.Py_ssize_t,
        array_nbytes: cython.Py_ssize_t,
        mapped: cython.bint,
        stored: cython.bint,
    ) -> cython.int:
        """Choose for a message out of an array of `array_nbytes`, which may be `mapped` here.

        `stored`: it goes unchanged into contiguous memory, and is not reduced or scattered.
        """
        if self.pinned != TUNED:
            return self.pinned
        if mapped:
            return MAPPED
        if self.oversubscribed:
            # A timing would only show who had a core. The small ring stays in the cache, and
            # beats CMA on 4 KiB pages. A short message that is not eager has chosen one copy.
            small_pages: cython.bint = array_nbytes < HUGE_PAGES_MIN_BYTES
            return RING if small_pages and nbytes > EAGER_MAX_BYTES else CMA
        return CMA if stored and nbytes >= UNCACHED_MIN_BYTES else TUNED

    def tuner_for(self, nbytes: cython.Py_ssize_t, stored: cython.bint) -> PathTuner:
        """Return the tuner for messages of this kind, and of this size to a power of two."""
        kind: cython.long = stored
        rest: cython.Py_ssize_t = nbytes // SINGLE_COPY_MIN_BYTES
        while rest > 1:
            kind, rest = kind + 2, rest >> 1
        if kind not in self.tuners:
            self.tuners[kind] = PathTuner(stored and nbytes >= HUGE_PAGES_MIN_BYTES)
        return self.tuners[kind]
