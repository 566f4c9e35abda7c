"""Matching agrees with a naive model: two lists, searched from the front."""

import asyncio
import random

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


async def check(comm, orders, seed):
    """Rank 0 has each message sent, and waits for it, so that the order of arrival is known."""
    chance, model, pending = random.Random(seed), Model(), {}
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
                await orders.sendrecv(message, source, source=source)
            else:
                await comm.send(message, 0, tag)
            model.arrive(message)
        elif action == "r":
            pending[step] = comm.recv(pattern[0], tag=pattern[1])
            model.post(step, pattern)
        elif action == "c" and pending:
            await interrupt(pending.pop(name), 0)
            model.cancel(name)
        elif action == "p":
            status, message = comm.iprobe(pattern[0], tag=pattern[1]), model.find(pattern)
            assert (status and (status.source, status.tag)) == (message and message[1:]), seed
        elif action == "m":
            claimed, message = comm.improbe(pattern[0], tag=pattern[1]), model.find(pattern)
            assert (claimed and await claimed.recv()) == message, seed
            model.messages = [other for other in model.messages if other != message]
        elif name in model.matched:
            assert await pending.pop(name) == model.matched.pop(name), seed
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
