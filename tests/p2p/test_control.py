"""A peer is blamed for a control message only if that message is at fault."""

import pytest

import actormpi as mpi

from .support import meet


@pytest.mark.ranks(2, transport=["shm", "zmq"])
async def test_a_fault_in_our_own_handler_is_reported_and_kills_nobody(comm):
    comm._actor.handlers["buggy"] = lambda source, value: {}[value]
    with pytest.warns(mpi.MPIWarning, match="(?s)failed on a 'buggy' message.*KeyError: 'key'"):
        await meet(comm)
        with comm._state.lock:
            comm._actor.tell(1 - comm.rank, "buggy", "key")
        await meet(comm)
    assert comm.failed == () and await comm.allreduce(1) == 2
