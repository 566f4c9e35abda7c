"""The ring alone, and under two real processes."""

import os
import random
import struct

import numpy as np
import pytest

from actormpi.base.descriptors import sealed_memory
from actormpi.base.frame import new_frame
from actormpi.base.native import Mapping, bytes_address, bytes_at, copy
from actormpi.launcher import launch
from actormpi.transport.link import Link
from actormpi.transport.policy import RING_MAX_BYTES, RING_MIN_BYTES, ring_capacity
from actormpi.transport.ring import Ring, footprint

CAPACITY = RING_MIN_BYTES
EAGER = 0


@pytest.fixture
def ends():
    fd = sealed_memory(footprint(CAPACITY))
    memory = Mapping(fd, footprint(CAPACITY))
    os.close(fd)
    return Ring(memory, 0, CAPACITY), Ring(memory, 0, CAPACITY), memory


def write(ring, body, meta=b""):
    frame = new_frame(EAGER, 0, 1)
    frame.meta, frame.body, frame.nbytes = meta, bytes_address(body), len(body)
    return ring.write(frame)


def read(ring):
    frame = ring.peek()
    content = bytes_at(frame.body, frame.nbytes), frame.meta
    ring.consume(frame)
    return content


@pytest.mark.parametrize("seed", range(4))
def test_frames_of_any_size_keep_their_order_over_many_laps(ends, seed):
    writer, reader, _ = ends
    rng, model = random.Random(seed), []
    for _ in range(400):
        for _ in range(rng.randrange(30)):
            body = rng.randbytes(rng.choice([0, 1, 16, 17, rng.randrange(CAPACITY // 8 + 1)]))
            meta = rng.randbytes(rng.choice([0, 0, 5, 16384]))
            if write(writer, body, meta):
                model.append((body, meta))
            else:
                assert model, "an empty ring has room for any frame"
        for _ in range(min(rng.randrange(30), len(model))):
            assert reader.ready()
            assert read(reader) == model.pop(0)
        assert reader.ready() == bool(model)


def test_an_old_body_is_never_taken_for_a_frame(ends):
    writer, reader, _ = ends
    lines = CAPACITY // 64
    # Each cache line of this body begins with the sequence number of that line's next lap.
    forged = b"".join(struct.pack("I60x", lines + line + 1) for line in range(1, 100))
    assert write(writer, bytes(16) + forged)
    read(reader)
    for _ in range(lines + 100):
        assert not reader.ready()
        assert write(writer, b"x")
        assert read(reader) == (b"x", b"")


def test_a_frame_that_claims_too_much_is_refused(ends):
    writer, reader, memory = ends
    assert write(writer, b"x")
    claim = struct.pack("q", CAPACITY)
    copy(memory.address + 384 + 40, bytes_address(claim), 8)
    assert reader.ready() and reader.peek() is None


def test_a_sleeper_is_woken_once_and_a_blocked_writer_when_room_frees(ends):
    writer, reader, _ = ends
    assert not writer.reader_needs_waking()
    reader.sleep_reader()
    assert [writer.reader_needs_waking(), writer.reader_needs_waking()] == [True, False]
    while write(writer, bytes(1000)):
        pass
    writer.sleep_writer()
    wakes = 0
    while reader.ready():
        wakes += reader.consume(reader.peek())
    assert wakes == 1


def test_the_rings_of_a_host_shrink_as_processes_multiply():
    assert ring_capacity(2, False) == RING_MAX_BYTES > ring_capacity(2, True)
    assert ring_capacity(64, False) == ring_capacity(1000, True) == RING_MIN_BYTES
    assert all(ring_capacity(n, False).bit_count() == 1 for n in range(1, 100))


async def test_no_wake_up_is_lost_when_a_message_races_the_fall_asleep(monkeypatch):
    """Send after each poll that the receiver makes on its way to sleep, and once it sleeps."""
    rounds, sweep, paused, sent, received = 32, 8, 0, 1, 2

    async def receive(comm, words):
        class Pause(Link):
            """It is polled right after the ring. Each round, it waits one poll later."""

            def poll(self):
                self.polls += 1
                if self.polls == (self.round - 1) % sweep + 1:
                    words[paused] = self.round
                    while words[sent] < self.round:
                        os.sched_yield()
                return False

        engine = comm._actor.engine
        pause = Pause(engine, range(0))
        engine.throttled = True  # So that only a few polls come before the sleep.
        engine.add_link(pause)
        for pause.round in range(1, rounds + 1):
            pause.polls = 0
            words[received] = await comm.recv(0)

    async def send(comm, words, stat):
        def asleep():
            """On its way out of a sleep it may be seen once, but not 100 times in a row."""
            return all(os.pread(stat, 200, 0).rpartition(b") ")[2][:1] == b"S" for _ in range(100))

        sent_in_a_pause = []
        for turn in range(1, rounds + 1):
            while words[paused] != turn and not asleep():
                os.sched_yield()
            sent_in_a_pause.append(words[paused] == turn)
            await comm.send(turn, 1)
            words[sent] = turn
            while words[received] != turn:
                assert not asleep() or words[received] == turn, f"it sleeps on message {turn}"
                os.sched_yield()
        assert sent_in_a_pause[0] and not sent_in_a_pause[-1]

    async def main(comm):
        pids, win = await comm.allgather(os.getpid()), await comm.win_allocate(3, np.int64)
        words, stat = win.shared_query(1), os.open(f"/proc/{pids[1]}/stat", os.O_RDONLY)
        await (receive(comm, words) if comm.rank else send(comm, words, stat))
        await win.free()

    monkeypatch.setenv("ACTORMPI_PROGRESS_THREAD", "0")  # It would do the receiver's waking.
    await launch(main, 2, transport="shm")


async def test_two_streams_cross_through_full_rings():
    async def main(comm):
        other = 1 - comm.rank
        sizes = np.random.default_rng(0).choice([1, 3, 500, 2047, 2049, 20000, 70000], 3000)
        sends = [comm.isend(np.full(size, at), other) for at, size in enumerate(sizes)]
        for at, size in enumerate(sizes):
            array = await comm.recv(other)
            assert len(array) == size and (array == at).all()
        for send in sends:
            await send
        return len(sizes)

    assert await launch(main, 2, transport="shm") == [3000, 3000]
