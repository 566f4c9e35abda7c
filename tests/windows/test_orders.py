"""A target refuses a malformed order whole, and goes on serving."""

import random
import struct

import numpy as np

import actormpi as mpi
from actormpi.actor.receive import new_receive
from actormpi.api.handle import as_call
from actormpi.base.payload import of_bytes
from actormpi.services.windows.records import error_of, refusal_of

PUT, GET, ACCUMULATE, SWAP = 0, 1, 2, 4


def record(offset, count, code, operands=b""):
    return struct.pack("QQ", offset, count << 16 | code) + operands


GOOD = record(0, 1, PUT, b"\1" * 8)
MALFORMED = [  # Pairs of meta and body.
    (b"", GOOD + record(4, 1, PUT, b"\1" * 8)),
    (b"", GOOD + record(2**64 - 1, 2, GET)),
    (b"", GOOD + record(0, 2**48 - 1, GET)),
    (b"", GOOD + record(0, 4, PUT, b"\1" * 8)),
    (b"", GOOD + record(0, 2, SWAP, b"\1" * 32)),
    (b"", GOOD + record(0, 1, ACCUMULATE, b"\1" * 8)),
    (b"", GOOD + record(0, 1, 31 << 3 | ACCUMULATE, b"\1" * 8)),
    (b"", GOOD + record(0, 1, 7)),
    (b"", GOOD + record(0, 1, 5 << 8 | GET)),
    (b"", GOOD + b"\0"),
    (b"", GOOD + record(0, 4, GET) * 20_000),
    (b"", bytes(1 << 20)),
    (b"short", b""),
    (record(3, 2, PUT), b"\1" * 16),
    (record(0, 1, PUT), b"\1" * 64),
    *((b"", GOOD + random.Random(seed).randbytes(16 + seed)) for seed in range(40)),
]


def test_an_error_at_the_target_keeps_its_type_at_the_origin():
    for error in (
        mpi.RevokedError("a"),
        mpi.RankFailedError("b", [2]),
        mpi.MPIError("c", "ERR_OP"),
    ):
        told = error_of(refusal_of(error))
        assert (type(told), told.args) == (type(error), error.args)
        assert told.error_class == error.error_class


async def test_a_malformed_order_touches_nothing():
    async def main(comm):
        memory = np.zeros(12, np.int64)
        win = await comm.win_create(memory[4:8])
        await win.fence()
        if comm.rank:
            await win.get(0)
            (membership,) = comm._services.windows.memberships.values()
            window = membership.window
            for meta, body in MALFORMED:
                order = of_bytes(body)
                order.meta = meta
                comm._actor.send(window.context, 0, 0, order)
                reply = comm._actor.post(new_receive(window.context, 0, 1, None))
                await as_call(window.session, reply, "reply")
                assert isinstance(error_of(reply.payload.meta), mpi.MPIError)
            win.put(7, 0, 3)
        await win.free()
        return memory.tolist()

    assert (await mpi.run_inprocess(main, 2))[0] == [0] * 7 + [7] + [0] * 4
