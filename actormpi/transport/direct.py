"""Copy a large message once, from the sender's memory straight into the receiver's.

Both ends work on it, one claiming chunks from the front and one from the back. An end
uses `memcpy` where it has the other's `alloc` arena mapped, and CMA otherwise. They
coordinate through the message's slot on the sender's board (`board.py`).

Invariant: memory is touched only between a claim and its `done`, and nothing is claimed
after SHUT. A cancel, an error or a failed CMA call sets SHUT; once the claimed chunks
are done, the unclaimed middle travels through the ring like any other message.
"""

from __future__ import annotations

import os
import socket
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_address
from cython.cimports.actormpi.base.frame import DATA, new_frame
from cython.cimports.actormpi.base.native import (
    add,
    bytes_address,
    compare_swap,
    copy,
    copy_across,
    load,
    now,
    store,
)
from cython.cimports.actormpi.transport.board import (
    ARENA_COUNT,
    ARRAY,
    BACK,
    BOARD,
    COOKIE,
    COOKIE_ADDRESS,
    COUNT,
    DONE,
    ENGAGED,
    KEY,
    PUSHED,
    SCRATCH,
    SHUT,
    SLOTS,
    SOURCE,
    STALLED,
    TARGET,
    change,
    claimed,
)
from cython.cimports.actormpi.transport.policy import (
    CHUNK_MAX_BYTES,
    CHUNK_MIN_BYTES,
    CMA,
    MAPPED,
    RING,
    SINGLE_COPY_MIN_BYTES,
    TUNED,
)

from actormpi.base.arena import own_file
from actormpi.base.arena_file import ArenaFile
from actormpi.base.credentials import peer_credentials
from actormpi.base.frame import Frame
from actormpi.base.native import Mapping
from actormpi.base.payload import Payload
from actormpi.transport.link import Hub, Stream, Transfer
from actormpi.transport.path_tuner import PathTuner
from actormpi.transport.policy import PathPolicy
from actormpi.transport.shm import ShmLink, rings_size

COPY_MAX_BYTES = cython.declare(cython.Py_ssize_t, COUNT * CHUNK_MIN_BYTES)
SHUT_SPIN_NS = cython.declare(cython.long, 200_000)  # The peer's chunk seldom takes longer.
PID_TRUSTED_NS = cython.declare(cython.long, 10_000_000)  # Too short for a pid to be reused.
_bounce = np.empty(CHUNK_MIN_BYTES, np.uint8)  # For a receive that reduces or scatters chunks.


def shared_size(capacity: int) -> int:
    """Return the bytes of shared memory that a link needs."""
    return rings_size(capacity) + 2 * BOARD


class Timer(Transfer):
    """Times one message for a tuner. It is the whole transfer of one that takes the ring."""

    tuner: PathTuner
    nbytes: cython.Py_ssize_t
    began: cython.long

    def __init__(self, tuner: PathTuner, nbytes: cython.Py_ssize_t) -> None:
        self.tuner, self.nbytes, self.began = tuner, nbytes, now()
        self.direct = tuner.picks_cma()

    def arrived(self) -> cython.int:
        self.tuner.record(self.direct, self.nbytes, self.began, now())
        return 0


class Copy(Transfer):
    """One end's part in the direct copy of a message."""

    link: DirectLink
    timer: Timer | None
    nbytes: cython.Py_ssize_t
    slot: cython.size_t
    index: cython.Py_ssize_t
    chunk: cython.Py_ssize_t
    total: cython.size_t  # Chunks.
    payload: Payload | None  # This end's pinned memory. None: the other end does not touch it.
    stream: Stream | None  # At the sender.
    rts: Frame | None  # At the receiver.
    here: cython.size_t  # Its address, or 0.
    there: cython.size_t  # The other end's address; 0 if this end cannot reach it.
    mapped: cython.size_t  # The same memory in this process, or 0.
    from_front: cython.bint
    active: cython.bint
    over: cython.bint
    delivered: cython.Py_ssize_t

    def cut(self, shared: cython.bint) -> None:
        """Choose the chunks: half for each end, or what a receiver's cache holds to reduce."""
        half: cython.Py_ssize_t = ((self.nbytes >> 1) + 4095) & ~4095
        self.chunk = min(max(half, CHUNK_MIN_BYTES), CHUNK_MAX_BYTES) if shared else CHUNK_MIN_BYTES
        self.total = (self.nbytes - 1) // self.chunk + 1

    def begin(self) -> cython.int:
        target: cython.size_t = load(self.slot + TARGET)
        self.cut(target != 0)
        if target:
            if self.link.policy.pinned != CMA:
                self.mapped = self.link.try_mapped(target, self.nbytes)
            self.there = target if self.mapped or self.link.reachable() else 0
        if not self.there and load(self.slot) & PUSHED and target:
            self.shut()  # The receiver may be waiting for this end to copy.
        return self.link.start(self)

    def arrived(self) -> cython.int:
        return 0 if self.timer is None else self.timer.arrived()

    def end(self) -> cython.int:
        if self.shut() and not self.active and not self.over:
            self._conclude(0)
        elif not self.active and not self.over:  # The memory must outlive the peer's chunk.
            self.link.start(self)
        return 0

    def shut(self) -> cython.bint:
        if self.over or self.link.dead:
            return True
        word: cython.size_t = change(self.slot, SHUT, 0)
        if word & ENGAGED:
            self.link.wake_sleeper()
            self.link.hub.schedule_poll()
        deadline: cython.long = now() + SHUT_SPIN_NS
        while not self._settled(load(self.slot)):
            if now() > deadline:
                return False
        return True

    def advance(self) -> cython.bint:
        """Copy a chunk, or conclude. Say whether anything happened."""
        word: cython.size_t = load(self.slot)
        moved: cython.bint = False
        if self.there and not word & SHUT and claimed(word) < self.total:
            moved = True
            self._copy_chunk(word)
            word = load(self.slot)
        if not self.over and self._settled(word):
            moved = True
            self.link.wake_sleeper()
            self._conclude(word)
        return moved

    def _settled(self, word: cython.size_t) -> cython.bint:
        # Acquire: pairs with the `add` in `_copy_chunk`, so the counted chunks are visible.
        if load(self.slot + DONE) != claimed(word):
            return False
        return word & SHUT != 0 or claimed(word) == self.total

    def _copy_chunk(self, word: cython.size_t) -> cython.bint:
        step: cython.size_t = 1 if self.from_front else BACK
        if not compare_swap(self.slot, word, word + step):
            return False
        number: cython.size_t = (
            word & COUNT if self.from_front else self.total - 1 - (word >> 20 & COUNT)
        )
        offset: cython.Py_ssize_t = number * self.chunk
        size: cython.Py_ssize_t = min(self.chunk, self.nbytes - offset)
        sending: cython.bint = self.stream is not None
        if self.mapped and sending:
            copy(self.mapped + offset, self.here + offset, size)
        elif self.mapped:
            self._deliver(offset, self.mapped + offset, size)
        else:
            here: cython.size_t = self.here + offset if self.here else array_address(_bounce)
            if not self.link.copy_cma(here, self.there + offset, size, sending):
                change(self.slot, SHUT, step)
                self.link.wake_sleeper()
                return False
            if not self.here:
                self._deliver(offset, here, size)
        if self.mapped:
            self.link.copied[MAPPED] += size
        add(self.slot + DONE, 1)
        return True

    def _deliver(
        self, offset: cython.Py_ssize_t, body: cython.size_t, nbytes: cython.Py_ssize_t
    ) -> cython.int:
        """Pass bytes up as a DATA frame. One without a body tells of bytes already in place."""
        assert self.rts is not None
        frame: Frame = new_frame(DATA, self.rts.source, self.rts.dest)
        frame.ticket = self.rts.ticket
        frame.tag = offset
        frame.body = body
        frame.nbytes = nbytes
        self.delivered += nbytes
        return self.link.hub.receive(self.link, frame)

    def _conclude(self, word: cython.size_t) -> cython.int:
        self.over = True
        if self.active and self in self.link.copies:
            self.link.copies.remove(self)
        if self.payload is not None:
            self.payload.unpin(0, self)
        start: cython.Py_ssize_t = (word & COUNT) * self.chunk
        stop: cython.Py_ssize_t = (self.total - (word >> 20 & COUNT)) * self.chunk
        start, stop = min(start, self.nbytes), min(stop, self.nbytes)
        stream: Stream | None = self.stream
        if stream is None:
            change(self.slot, SHUT, ENGAGED)  # The slot is the sender's again.
            in_place: cython.Py_ssize_t = self.nbytes - (stop - start) - self.delivered
            return self._deliver(0, 0, in_place) if in_place else 0
        self.link.outgoing[self.index] = self.stream = stream.transfer = None
        if not word or stream.finished:
            return 0
        stream.offset, stream.end = start, stop
        return stream.finish() if start == stop else self.link.stream(stream)


class DirectLink(ShmLink):
    policy: PathPolicy
    copied: Any  # Bytes, by path.
    cookie: bytes  # Read back by CMA, it proves that a pid is this process.
    mine: cython.size_t  # The two boards.
    theirs: cython.size_t
    lower: cython.bint
    pid: cython.int  # 0 if CMA is off, or has been refused.
    verified: cython.long
    generation: cython.size_t
    outgoing: list[Any]  # By slot.
    copies: list[Copy]  # Those under way, in either direction.
    my_arenas: ArenaFile
    their_arenas: ArenaFile

    def __init__(
        self,
        hub: Hub,
        ranks: range,
        connection: socket.socket,
        memory: Mapping,
        capacity: int,
        lower: bool,
        their_arenas: ArenaFile,
        policy: PathPolicy,
    ) -> None:
        super().__init__(hub, ranks, connection, memory, capacity, lower)
        boards: cython.size_t = memory.address + rings_size(capacity)
        self.mine, self.theirs = (boards, boards + BOARD) if lower else (boards + BOARD, boards)
        self.lower = lower
        self.policy = policy
        self.pid = 0 if policy.pinned == RING else peer_credentials(connection).pid
        self.my_arenas, self.their_arenas = own_file(), their_arenas
        self.outgoing = [None] * SLOTS
        self.copies = []
        self.cookie = os.urandom(8)
        store(self.mine + COOKIE, load(bytes_address(self.cookie)))
        store(self.mine + COOKIE_ADDRESS, bytes_address(self.cookie))

    def prepare_rts(self, stream: Stream) -> cython.int:
        payload: Payload = stream.payload
        if not self._may_copy(payload.nbytes) or payload.run(0) < payload.nbytes:
            return 0
        # Lines that the peer has read must be fetched back before this core writes them again.
        # So the owner of a running sum copies it out itself: between far cores, 1.5 times as fast.
        pushes: cython.bint = self.share(payload.locate(0)) and payload.fresh
        pushes &= not self.policy.oversubscribed
        transfer: Copy = self._new_copy(self.mine, stream.origin, stream.ticket, payload.nbytes)
        taken = self.outgoing[transfer.index] is not None or load(transfer.slot) & ENGAGED
        if taken or payload.pin(0, transfer) is None:
            return 0
        transfer.payload, transfer.stream, transfer.here = payload, stream, payload.locate(0)
        self.outgoing[transfer.index] = stream.transfer = transfer
        self.generation += 1
        store(transfer.slot + KEY, cython.cast(cython.size_t, stream.origin) << 32 | stream.ticket)
        store(transfer.slot + SOURCE, transfer.here)
        store(transfer.slot + ARRAY, payload._holder(0).nbytes)
        store(transfer.slot + DONE, 0)
        store(transfer.slot, self.generation << 43 | (PUSHED if pushes else 0))
        return 0

    def fetch(self, rts: Frame, target: Payload | None) -> Transfer | None:
        if not self._may_copy(rts.nbytes):
            return None
        transfer: Copy = self._new_copy(self.theirs, rts.source, rts.ticket, rts.nbytes)
        word: cython.size_t = load(transfer.slot)
        key: cython.size_t = cython.cast(cython.size_t, rts.source) << 32 | rts.ticket
        if word & (SHUT | ENGAGED) or load(transfer.slot + KEY) != key:
            return None
        transfer.rts = rts
        transfer.there = load(transfer.slot + SOURCE)
        transfer.mapped = self.try_mapped(transfer.there, rts.nbytes)
        if target is not None and target.run(0) < rts.nbytes:
            target = None
        path: cython.int = self.policy.choose_path(
            rts.nbytes, load(transfer.slot + ARRAY), transfer.mapped != 0, target is not None
        )
        if path == RING or (path != MAPPED and not self.reachable()):
            return None
        if path == CMA:
            transfer.mapped = 0
        elif path == TUNED:
            tuner: PathTuner = self.policy.tuner_for(rts.nbytes, target is not None)
            transfer.timer = Timer(tuner, rts.nbytes)
            if not transfer.timer.direct:
                return transfer.timer
        if target is not None and target.pin(0, transfer) is not None:
            transfer.payload, transfer.here = target, target.locate(0)
            if self.share(transfer.here) and word & PUSHED:
                transfer.there = 0
        else:
            transfer.from_front = True  # Alone, and in order.
            transfer.cut(False)
        # The generation makes this fail if the sender has shut the slot and used it again.
        if not compare_swap(transfer.slot, word, word | ENGAGED):
            if transfer.payload is not None:
                transfer.payload.unpin(0, transfer)
            return None
        store(transfer.slot + TARGET, transfer.here)
        self.start(transfer)
        return transfer

    def _may_copy(self, nbytes: cython.Py_ssize_t) -> cython.bint:
        in_range: cython.bint = SINGLE_COPY_MIN_BYTES <= nbytes <= COPY_MAX_BYTES
        return in_range and not self.dead and self.policy.pinned != RING

    def put_chunk(self, frame: Frame, stream: Stream) -> cython.bint:
        if not self.put(frame):
            return False
        self.copied[RING] += frame.nbytes
        return True

    def start(self, transfer: Copy) -> cython.int:
        transfer.active = self.pending = self.copying = True
        # Where both ends send, each copies its own message first, which its cache still holds.
        place: cython.Py_ssize_t = len(self.copies)
        while place and transfer.stream is not None and self.copies[place - 1].stream is None:
            place -= 1
        self.copies.insert(place, transfer)
        return self.hub.schedule_poll()

    def pump(self) -> cython.bint:
        self.copying = len(self.copies) > 0
        moved: cython.bint = ShmLink.pump(self)
        index: cython.Py_ssize_t = 0
        while index < len(self.copies):
            if self.copies[index].advance():
                return True
            index += 1
        return moved

    def shares_core(self, core: cython.int, time: cython.long) -> cython.bint:
        moment: cython.size_t = cython.cast(cython.size_t, time >> 20) << 16 | core & 0xFFFF
        if load(self.mine + STALLED) != moment:
            store(self.mine + STALLED, moment)
        return load(self.theirs + STALLED) == moment  # Within the same millisecond.

    def close(self) -> None:
        self.copies = []
        self.outgoing = [None] * SLOTS
        self.their_arenas.close()
        super().close()

    def share(self, address: cython.size_t) -> cython.bint:
        """If this is `alloc` memory, see that the peer can map it, and say so."""
        if self.my_arenas.find(address, 1) is None:
            return False
        count: cython.size_t = len(self.my_arenas.extents)
        if load(self.mine + ARENA_COUNT) != count:
            store(self.mine + ARENA_COUNT, count)
        return True

    def mapped(self, address: cython.size_t, nbytes: cython.Py_ssize_t) -> cython.size_t:
        """Return where a range of the peer's `alloc` memory lies in this process, or 0.

        An `OSError` names the resource limit that keeps it from being mapped.
        """
        self.their_arenas.read_headers(load(self.theirs + ARENA_COUNT))
        return self.their_arenas.translate(address, nbytes)

    def try_mapped(self, address: cython.size_t, nbytes: cython.Py_ssize_t) -> cython.size_t:
        """As `mapped`, but also 0 if there is no room to map it: other paths need none."""
        try:
            return self.mapped(address, nbytes)
        except OSError:
            return 0

    def reachable(self) -> cython.bint:
        """Say whether CMA works with the peer, and the pid is still the peer's."""
        if self.pid and now() > self.verified + PID_TRUSTED_NS:
            cookie_address: cython.size_t = load(self.theirs + COOKIE_ADDRESS)
            if not cookie_address:  # The peer is still starting.
                return False
            seen: cython.size_t = self.mine + SCRATCH
            if copy_across(self.pid, seen, cookie_address, 8, False) and load(seen) == load(
                self.theirs + COOKIE
            ):
                self.verified = now()
            else:
                self.pid = 0
        return self.pid != 0

    def copy_cma(
        self,
        here: cython.size_t,
        there: cython.size_t,
        nbytes: cython.Py_ssize_t,
        outward: cython.bint,
    ) -> cython.bint:
        if not self.reachable() or not copy_across(self.pid, here, there, nbytes, outward):
            return False
        self.copied[CMA] += nbytes
        return True

    def _new_copy(
        self,
        board: cython.size_t,
        origin: cython.long,
        ticket: cython.uint,
        nbytes: cython.Py_ssize_t,
    ) -> Copy:
        transfer: Copy = Copy.__new__(Copy)
        transfer.link = self
        transfer.direct = True
        transfer.index = (ticket + 16 * origin) % SLOTS
        transfer.slot = board + 64 * (transfer.index + 1)
        transfer.nbytes = nbytes
        transfer.cut(True)
        # Each process keeps to its half of a buffer, which may then stay in its cache.
        transfer.from_front = self.lower
        return transfer
