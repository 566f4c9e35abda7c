"""Matching agrees with a naive model: two lists, searched from the front."""

import asyncio
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import actormpi as mpi

from .support import interrupt, rule

SOURCES, TAGS, STEPS = 3, 6, 500


def matches(pattern, message):
    source, tag = pattern
    return source in (mpi.ANY_SOURCE, message[1]) and tag in (mpi.ANY_TAG, message[2])


class Model:
    """A message is `(number, source, tag)`; a receive is `(name, pattern)`."""

    def __init__(self):
        self.messages, self.receives, self.matched = [], [], {}

    def find(self, pattern):
        return next((message for message in self.messages if matches(pattern, message)), None)

    def post(self, name, pattern):
        if message := self.find(pattern):
            self.messages.remove(message)
            self.matched[name] = message
        else:
            self.receives.append((name, pattern))

    def arrive(self, message):
        if receive := next((r for r in self.receives if matches(r[1], message)), None):
            self.receives.remove(receive)
            self.matched[receive[0]] = message
        else:
            self.messages.append(message)
            self.messages.sort()

    def cancel(self, name):
        """Withdraw a plain receive, which puts its message back."""
        self.receives = [receive for receive in self.receives if receive[0] != name]
        if name in self.matched:
            self.arrive(self.matched.pop(name))


async def obey_orders(comm, orders):
    while (message := await orders.recv(0)) is not None:
        await comm.send(message, 0, message[2])
        await orders.send("sent", 0)


async def check(comm, orders, seed, threads=False):
    """Rank 0 has each message sent, and waits for it, so that the order of arrival is known."""
    chance, model, pending = random.Random(seed), Model(), {}

    async def wait(call):
        return await (asyncio.to_thread(call.wait) if threads and chance.random() < 0.5 else call)

    for step in range(STEPS):
        if step % 125 == 0:  # Floods of messages and of receives alternate, and queues grow long.
            sending = (0.75, 0.1)[(step // 125 + seed) % 2]
            wild = chance.choice((0.03, 0.3))
        source, tag = chance.randrange(SOURCES), chance.randrange(TAGS)
        pattern = (
            mpi.ANY_SOURCE if chance.random() < wild else source,
            mpi.ANY_TAG if chance.random() < wild else tag,
        )
        action = "send" if chance.random() < sending else chance.choice("rrrrrrccpmt")
        name = chance.choice(list(pending)) if pending else None
        if action == "send":
            message = (step, source, tag)
            if source:
                await wait(orders.sendrecv(message, source, source=source))
            else:
                await wait(comm.send(message, 0, tag))
            model.arrive(message)
        elif action == "r" and threads and chance.random() < 0.5:
            pending[step] = await asyncio.to_thread(comm.recv, pattern[0], tag=pattern[1])
            model.post(step, pattern)
        elif action == "r":
            pending[step] = comm.recv(pattern[0], tag=pattern[1])
            model.post(step, pattern)
        elif action == "c" and pending and threads and name not in model.matched:
            with pytest.raises(TimeoutError):
                pending.pop(name).wait(0)
            model.cancel(name)
        elif action == "c" and pending:
            await interrupt(pending.pop(name), 0)
            model.cancel(name)
        elif action == "p":
            status, message = comm.iprobe(pattern[0], tag=pattern[1]), model.find(pattern)
            assert (status and (status.source, status.tag)) == (message and message[1:]), seed
        elif action == "m":
            claimed, message = comm.improbe(pattern[0], tag=pattern[1]), model.find(pattern)
            assert (claimed and await wait(claimed.recv())) == message, seed
            model.messages = [other for other in model.messages if other != message]
        elif name in model.matched:
            assert await wait(pending.pop(name)) == model.matched.pop(name), seed
    for name, receive in pending.items():
        if name in model.matched:
            assert await receive == model.matched[name], seed
        else:
            assert not receive.done(), seed
            await interrupt(receive, 0)
    assert [await comm.recv() for _ in model.messages] == model.messages, seed
    assert comm.iprobe() is None


@rule(3)
async def test_matching_agrees_with_a_naive_model(comm):
    orders = await comm.dup()
    if comm.rank:
        return await obey_orders(comm, orders)
    for seed in range(12):
        await check(comm, orders, seed)
    await asyncio.gather(*(orders.send(None, rank) for rank in (1, 2)))


@contextmanager
def frequent_thread_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        yield
    finally:
        sys.setswitchinterval(max(usual, 0.005))  # Ranks in one process may nest this.


@pytest.mark.ranks(3)
async def test_calls_from_any_thread_agree_with_the_model(comm):
    async def play(comm, orders, seed):
        if comm.rank:
            return await obey_orders(comm, orders)
        await check(comm, orders, seed, threads=True)
        await asyncio.gather(*(orders.send(None, rank) for rank in (1, 2)))

    games = [(await comm.dup(), await comm.dup(), seed) for seed in range(3)]
    with frequent_thread_switches():
        await asyncio.gather(*(play(*game) for game in games))
    await comm.barrier()


@pytest.mark.ranks(2)
async def test_threads_that_share_a_communicator_lose_and_reorder_nothing(comm):
    threads, count, other = 3, 150, 1 - comm.rank

    def send_all(thread):
        chance = random.Random(thread)
        for number in range(count):
            message = np.full(chance.choice((1, 1, 1, 5000, 50_000)), thread * count + number)
            chance.choice((comm.send, comm.ssend, comm.isend))(message, other, thread).wait()

    def receive_all(thread):
        def receive(turn):
            return (comm.mprobe().wait().recv() if turn % 3 == thread else comm.recv()).wait()

        return [np.unique(receive(turn)).item() for turn in range(count)]

    loop = asyncio.get_running_loop()
    with frequent_thread_switches(), ThreadPoolExecutor(2 * threads) as pool:
        sending, receiving = (
            asyncio.gather(*(loop.run_in_executor(pool, work, k) for k in range(threads)))
            for work in (send_all, receive_all)
        )
        _, received = await asyncio.gather(sending, receiving)
    assert sorted(number for some in received for number in some) == list(range(threads * count))
    for some in received:
        for thread in range(threads):
            from_one = [number for number in some if number // count == thread]
            assert from_one == sorted(from_one)
    await comm.barrier()
