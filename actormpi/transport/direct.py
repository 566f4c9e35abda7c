"""Copy a large message once, from the sender's memory straight into the receiver's.

Both ends work on it, one claiming chunks from the front and one from the back. An end
uses `memcpy` where it has the other's `alloc` arena mapped, and otherwise asks the kernel.
Each end of a link has a board in shared memory, with a slot for each of its offers:

    claims  generation (21 bits) | PUSHED | SHUT | ENGAGED | back (20 bits) | front (20 bits)
    done    how many claimed chunks have been copied
    key     the offer's source and ticket
    source  the address in the sender; target: that in the receiver, or 0 if it copies alone

Invariant: memory is touched only between a claim and its `done`, and nothing is claimed
after SHUT. A cancel, an error or a refusal by the kernel sets SHUT; once the claimed chunks
are done, the unclaimed middle travels through the ring like any other message.
"""

from __future__ import annotations

import os
import socket
import struct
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

from actormpi.base.arena import arena_of, arenas
from actormpi.base.frame import Frame
from actormpi.base.native import Mapping
from actormpi.base.payload import Payload
from actormpi.transport.link import Hub, Stream, Transfer
from actormpi.transport.path_tuner import PathTuner, TimedTransfer
from actormpi.transport.shm import ShmLink, rings_size

# A board: five words about the process, then the slots, a cache line each.
COOKIE_ADDRESS = cython.declare(cython.size_t, 0)
COOKIE = cython.declare(cython.size_t, 8)
ARENAS_SHARED = cython.declare(cython.size_t, 16)
SCRATCH = cython.declare(cython.size_t, 24)
STALLED = cython.declare(cython.size_t, 32)  # When a spin last failed, and on which core.
SLOTS = cython.declare(cython.Py_ssize_t, 63)
BOARD = cython.declare(cython.size_t, 4096)
# A slot.
DONE = cython.declare(cython.size_t, 8)
KEY = cython.declare(cython.size_t, 16)
SOURCE = cython.declare(cython.size_t, 24)
TARGET = cython.declare(cython.size_t, 32)
# Its first word.
COUNT = cython.declare(cython.size_t, 0xFFFFF)
BACK = cython.declare(cython.size_t, 0x100000)
ENGAGED = cython.declare(cython.size_t, 0x10000000000)
SHUT = cython.declare(cython.size_t, 0x20000000000)
PUSHED = cython.declare(cython.size_t, 0x40000000000)  # The sender would rather copy alone.

SMALLEST = cython.declare(cython.Py_ssize_t, 32 << 10)  # Below it, the ring is always faster.
# numpy gives an array of this size huge pages, which the kernel copies twice as fast.
KERNEL_FROM = cython.declare(cython.Py_ssize_t, 4 << 20)
UNCACHED = cython.declare(cython.Py_ssize_t, 32 << 20)  # From here on one copy beats two.
SMALLEST_CHUNK = cython.declare(cython.Py_ssize_t, 128 << 10)
LARGEST_CHUNK = cython.declare(cython.Py_ssize_t, 512 << 10)
LARGEST = cython.declare(cython.Py_ssize_t, COUNT * SMALLEST_CHUNK)
_bounce = np.empty(SMALLEST_CHUNK, np.uint8)  # For a receive that adds chunks up, or scatters them.
_ARENA = struct.Struct("QQ")


def shared_size(capacity: int) -> int:
    """Return the bytes of shared memory that a link needs."""
    return rings_size(capacity) + 2 * BOARD


@cython.cfunc
@cython.exceptval(check=False)
def _claimed(word: cython.size_t) -> cython.size_t:
    return (word & COUNT) + (word >> 20 & COUNT)


@cython.cfunc
@cython.exceptval(check=False)
def _change(slot: cython.size_t, flags: cython.size_t, less: cython.size_t) -> cython.size_t:
    """Set `flags` in a slot's first word and subtract `less`, atomically. Return the new word."""
    word: cython.size_t = load(slot)
    while not compare_swap(slot, word, (word | flags) - less):
        word = load(slot)
    return (word | flags) - less


class Copy(TimedTransfer):
    """One end's part in the direct copy of a message."""

    link: DirectLink
    slot: cython.size_t
    index: cython.Py_ssize_t
    chunk: cython.Py_ssize_t
    total: cython.size_t  # Chunks.
    payload: Payload | None  # This end's pinned memory. None: the other end does not touch it.
    stream: Stream | None  # At the sender.
    offer: Frame | None  # At the receiver.
    here: cython.size_t  # Its address, or 0.
    there: cython.size_t  # The other end's address; 0 if this end cannot reach it.
    mapped: cython.size_t  # The same memory in this process, or 0.
    from_front: cython.bint
    active: cython.bint
    over: cython.bint
    delivered: cython.Py_ssize_t

    def cut(self, shared: cython.bint) -> None:
        """Choose the chunks: half for each end, or what a receiver's cache holds while it adds."""
        half: cython.Py_ssize_t = ((self.nbytes >> 1) + 4095) & ~4095
        self.chunk = min(max(half, SMALLEST_CHUNK), LARGEST_CHUNK) if shared else SMALLEST_CHUNK
        self.total = (self.nbytes - 1) // self.chunk + 1

    def begin(self) -> cython.int:
        target: cython.size_t = load(self.slot + TARGET)
        self.cut(target != 0)
        if target:
            self.mapped = self.link.mapped(target, self.nbytes)
            self.there = target if self.mapped or self.link.reachable() else 0
        if not self.there and load(self.slot) & PUSHED and target:
            self.shut()  # The receiver may be waiting for this end to copy.
        return self.link.start(self)

    def end(self) -> cython.int:
        if self.shut() and not self.active and not self.over:
            self._conclude(0)
        elif not self.active and not self.over:  # The memory must outlive the peer's chunk.
            self.link.start(self)
        return 0

    def shut(self) -> cython.bint:
        if self.over or self.link.dead:
            return True
        word: cython.size_t = _change(self.slot, SHUT, 0)
        if word & ENGAGED:
            self.link.wake_sleeper()
            self.link.hub.schedule_poll()
        deadline: cython.long = now() + 200_000  # A chunk seldom takes longer.
        while not self._settled(load(self.slot)):
            if now() > deadline:
                return False
        return True

    def advance(self) -> cython.bint:
        """Copy a chunk, or conclude. Say whether anything happened."""
        word: cython.size_t = load(self.slot)
        moved: cython.bint = False
        if self.there and not word & SHUT and _claimed(word) < self.total:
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
        if load(self.slot + DONE) != _claimed(word):
            return False
        return word & SHUT != 0 or _claimed(word) == self.total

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
            if not self.link.copy_by_kernel(here, self.there + offset, size, sending):
                _change(self.slot, SHUT, step)
                self.link.wake_sleeper()
                return False
            if not self.here:
                self._deliver(offset, here, size)
        add(self.slot + DONE, 1)
        return True

    def _deliver(
        self, offset: cython.Py_ssize_t, body: cython.size_t, nbytes: cython.Py_ssize_t
    ) -> cython.int:
        """Pass bytes up as a DATA frame. One without a body tells of bytes already in place."""
        assert self.offer is not None
        frame: Frame = new_frame(DATA, self.offer.source, self.offer.dest)
        frame.ticket = self.offer.ticket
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
            _change(self.slot, SHUT, ENGAGED)  # The slot is the sender's again.
            in_place: cython.Py_ssize_t = self.nbytes - (stop - start) - self.delivered
            return self._deliver(0, 0, in_place) if in_place else 0
        self.link.outgoing[self.index] = self.stream = stream.transfer = None
        if not word or stream.finished:
            return 0
        stream.offset, stream.end = start, stop
        return stream.finish() if start == stop else self.link.stream(stream)


class DirectLink(ShmLink):
    memory: Mapping
    cookie: bytes  # Read back through the kernel, it proves that a pid is this process.
    mine: cython.size_t  # The two boards.
    theirs: cython.size_t
    lower: cython.bint
    pid: cython.int  # 0 once the kernel has refused.
    tuners: dict[int, PathTuner]
    verified: cython.long
    generation: cython.size_t
    outgoing: list[Any]  # By slot.
    copies: list[Copy]  # Those under way, in either direction.
    shared: list[Any]  # This process's arenas that the peer has been sent.
    arenas: list[Mapping]  # The peer's arenas,
    origins: list[int]  # and their addresses there.

    def __init__(
        self,
        hub: Hub,
        ranks: range,
        bell: socket.socket,
        fd: int,
        capacity: int,
        lower: bool,
        pid: int,
    ) -> None:
        self.memory = Mapping(fd, shared_size(capacity))
        super().__init__(hub, ranks, bell, self.memory, capacity, lower)
        boards: cython.size_t = self.memory.address + rings_size(capacity)
        self.mine, self.theirs = (boards, boards + BOARD) if lower else (boards + BOARD, boards)
        self.lower = lower
        self.pid = pid
        self.tuners = {}
        self.outgoing = [None] * SLOTS
        self.copies, self.shared, self.arenas, self.origins = [], [], [], []
        self.cookie = os.urandom(8)
        store(self.mine + COOKIE, load(bytes_address(self.cookie)))
        store(self.mine + COOKIE_ADDRESS, bytes_address(self.cookie))

    def offer(self, stream: Stream) -> cython.int:
        payload: Payload = stream.payload
        if self.dead or payload.nbytes < SMALLEST or payload.run(0) < payload.nbytes:
            return 0
        # A line that the peer has read must be fetched back before it is written again.
        pushes: cython.bint = payload.fresh and not self.hub.oversubscribed
        # In a crowd the ring is small and stays cached, and beats the kernel's walk of small pages.
        staged: cython.bint = self.hub.oversubscribed and payload.nbytes > self.eager_limit
        staged &= payload._holder(0).nbytes < KERNEL_FROM
        if not self.share(payload.locate(0)) and (pushes or staged):
            return 0
        transfer: Copy = self._new_copy(self.mine, stream.origin, stream.ticket, payload.nbytes)
        taken = self.outgoing[transfer.index] is not None or load(transfer.slot) & ENGAGED
        if taken or payload.nbytes > LARGEST or payload.pin(0, transfer) is None:
            return 0
        transfer.payload, transfer.stream, transfer.here = payload, stream, payload.locate(0)
        self.outgoing[transfer.index] = stream.transfer = transfer
        self.generation += 1
        store(transfer.slot + KEY, cython.cast(cython.size_t, stream.origin) << 32 | stream.ticket)
        store(transfer.slot + SOURCE, transfer.here)
        store(transfer.slot + DONE, 0)
        store(transfer.slot, self.generation << 43 | (PUSHED if pushes else 0))
        return 0

    def fetch(self, offer: Frame, target: Payload | None) -> Transfer | None:
        if self.dead or offer.nbytes < SMALLEST:
            return None
        transfer: Copy = self._new_copy(self.theirs, offer.source, offer.ticket, offer.nbytes)
        word: cython.size_t = load(transfer.slot)
        key: cython.size_t = cython.cast(cython.size_t, offer.source) << 32 | offer.ticket
        if word & (SHUT | ENGAGED) or load(transfer.slot + KEY) != key or offer.nbytes > LARGEST:
            return None
        transfer.offer = offer
        transfer.there = load(transfer.slot + SOURCE)
        transfer.mapped = self.mapped(transfer.there, offer.nbytes)
        if target is not None and target.run(0) < offer.nbytes:
            target = None
        if not transfer.mapped:
            if not self.reachable():
                return None
            tuner: PathTuner | None = self._tuner_for(offer.nbytes, target is not None)
            if tuner is not None and not tuner.picks_kernel():
                timed: TimedTransfer = TimedTransfer.__new__(TimedTransfer)
                timed.nbytes = offer.nbytes
                return timed.enter(tuner)
            transfer.enter(tuner)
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
        stamp: cython.size_t = cython.cast(cython.size_t, time >> 20) << 16 | core & 0xFFFF
        if load(self.mine + STALLED) != stamp:
            store(self.mine + STALLED, stamp)
        return load(self.theirs + STALLED) == stamp  # Within the same millisecond.

    def close(self) -> None:
        self.copies = []
        self.outgoing = [None] * SLOTS
        super().close()

    def share(self, address: cython.size_t) -> cython.bint:
        """If this is `alloc` memory, see that the peer can map it, and say so."""
        arena = arena_of(address) if arenas else None
        if arena is not None and arena not in self.shared:
            try:
                place = _ARENA.pack(arena.address, arena.nbytes)
                socket.send_fds(self.socket, [place], [arena.fd], socket.MSG_NOSIGNAL)
            except ConnectionError:
                return False
            self.shared.append(arena)
            store(self.mine + ARENAS_SHARED, len(self.shared))
        return arena is not None

    def take_descriptor(self, note: bytes, fd: int) -> None:
        address, nbytes = _ARENA.unpack(note)
        self.arenas.append(Mapping(fd, min(nbytes, os.fstat(fd).st_size)))
        self.origins.append(address)

    def mapped(self, address: cython.size_t, nbytes: cython.Py_ssize_t) -> cython.size_t:
        """Return where a range of the peer's `alloc` memory lies in this process, or 0."""
        if load(self.theirs + ARENAS_SHARED) > cython.cast(cython.size_t, len(self.arenas)):
            self.read_socket()
        index: cython.Py_ssize_t
        for index in range(len(self.arenas)):
            offset: cython.Py_ssize_t = address - cython.cast(cython.size_t, self.origins[index])
            if 0 <= offset <= self.arenas[index].nbytes - nbytes:
                return self.arenas[index].address + offset
        return 0

    def reachable(self) -> cython.bint:
        """Say whether the kernel copies to and from the peer, and the pid is still the peer's."""
        if self.pid and now() > self.verified + 10_000_000:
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

    def _tuner_for(self, nbytes: cython.Py_ssize_t, stored: cython.bint) -> PathTuner | None:
        """None: take the kernel. In a crowd, the receiver then need not wait for a turn."""
        if self.hub.oversubscribed or (stored and nbytes >= UNCACHED):
            return None
        kind: cython.long = stored
        rest: cython.Py_ssize_t = nbytes // SMALLEST
        while rest > 1:
            kind, rest = kind + 2, rest >> 1
        if kind not in self.tuners:
            self.tuners[kind] = PathTuner(stored and nbytes >= KERNEL_FROM)
        return self.tuners[kind]

    def copy_by_kernel(
        self,
        here: cython.size_t,
        there: cython.size_t,
        nbytes: cython.Py_ssize_t,
        outward: cython.bint,
    ) -> cython.bint:
        return self.reachable() and copy_across(self.pid, here, there, nbytes, outward)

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
