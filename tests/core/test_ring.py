"""The ring alone, and under two real processes."""

import asyncio
import os
import random
import struct
import time

import numpy as np
import pytest

from actormpi.base.descriptors import sealed_memory
from actormpi.base.frame import new_frame
from actormpi.base.native import Mapping, bytes_address, bytes_at, copy
from actormpi.launcher import launch
from actormpi.transport.ring import Ring, footprint
from actormpi.transport.shm_listener import LARGEST_RING, SMALLEST_RING, ring_capacity

CAPACITY = SMALLEST_RING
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
    # Each cache line of this body begins with the stamp that the line will need on the next lap.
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
    assert ring_capacity(2, False) == LARGEST_RING > ring_capacity(2, True)
    assert ring_capacity(64, False) == ring_capacity(1000, True) == SMALLEST_RING
    assert all(ring_capacity(n, False).bit_count() == 1 for n in range(1, 100))


async def test_no_wake_up_is_lost_when_a_message_races_the_fall_asleep():
    async def main(comm):
        rng, other = random.Random(comm.rank), 1 - comm.rank
        total = 0
        for turn in range(1500):
            if turn % 2 == comm.rank:
                # About as long as the peer spins and polls before it sleeps.
                until = time.perf_counter() + rng.uniform(200e-6, 450e-6)
                while time.perf_counter() < until:
                    pass
                await comm.send(turn, other)
            else:
                total += await comm.recv(other)
        return total

    # A lost wake-up would cost a quarter of a second, until the next tick.
    async with asyncio.timeout(60):
        assert sum(await launch(main, 2, transport="shm")) == sum(range(1500))


async def test_two_floods_cross_through_full_rings():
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
