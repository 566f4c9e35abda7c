"""Every public call, in each state in which a job can go wrong: no hang, no leak, the right error.

Rank 1 makes the calls, and rank 0 is its peer. Each row of `TABLE` gets objects of its own, which
are made while all is well: those that its function's parameters name.
"""

import asyncio
import gc
import inspect
import os
import signal
import weakref
from contextlib import suppress

import numpy as np
import pytest

import actormpi as mpi
from actormpi.api.spellings import Mpi4pySpellings
from actormpi.launcher import launch

PEER, CALLER = 0, 1
STATES = ("revoked", "dead", "closed", "abandoned")  # The last: an exception left its own session.

# What a call may do: return `True`, or raise.
TRUE, REFUSED = "True", "refused, as its session has closed"
REVOKED, FAILED, DEADLOCK, CANCELLED = (
    "RevokedError",
    "RankFailedError",
    "DeadlockError",
    "CancelledError",
)
NEEDS_PEER = (REVOKED, FAILED, DEADLOCK, REFUSED)
# An eager send to a rank that has closed gives a warning. A larger one would wait for ever.
UNRECEIVED = "None if eager, else DeadlockError"
SENDS = (REVOKED, FAILED, UNRECEIVED, REFUSED)
POLLS = (REVOKED, FAILED, "None", REFUSED)
NEEDS_TARGET = (REVOKED, FAILED, TRUE, REFUSED)  # A rank that has closed still serves its windows.
WAS_PENDING = (REVOKED, FAILED, DEADLOCK, CANCELLED)
NEEDS_COMM = (REVOKED, TRUE, TRUE, REFUSED)
LOCAL = (TRUE, TRUE, TRUE, REFUSED)
INERT = (TRUE,) * 4


async def inside(block, call=lambda: None):
    async with block:
        return await outcome_of(call)


async def outcome_of(call):
    result = call()
    return await result if inspect.isawaitable(result) else result


async def equals(call, expected):
    return bool(np.array_equal(await outcome_of(lambda: call), expected))


async def ends(awaitable):
    await awaitable
    return True


async def is_empty(stream):
    return [item async for item in stream] == []


async def settled(request):
    with suppress(mpi.MPIError, asyncio.CancelledError):
        await request
    return request


async def once_settled(request, call):
    return call(await settled(request))


async def detached(owner):
    return (await owner.detach_buffer())[1] == 4 << 20


async def with_rank_buffer(call):
    mpi.attach_buffer(4 << 20)
    try:
        return await call()
    finally:
        with suppress(mpi.MPIError):
            await mpi.detach_buffer()


async def receive_own(comm):
    request = comm.isend(7, comm.rank)
    value, _ = await asyncio.gather(comm.recv(comm.rank), request)
    return value == 7


def both(name, outcomes, call):
    """Return the rows of a call and of its nonblocking twin. `call` gets the method's name."""
    owner, _, method = name.partition(".")
    return [(f"{owner}.{each}", outcomes, call(each)) for each in (method, f"i{method}")]


def send(method):
    return lambda buffered, data: getattr(buffered, method)(data, PEER)


def send_init(method):
    return lambda buffered, data: getattr(buffered, method)(data, PEER).start()


def of_data(method):
    return lambda comm, data: getattr(comm, method)(data)


def of_items(method):
    return lambda comm, data: getattr(comm, method)([data, data])


def locked(call):
    """The lock was taken while all was well, so the operation itself meets the failure."""
    return lambda held, data: ends(call(held, data))


TABLE = [
    # Messages.
    *(row for mode in ("", "b", "r") for row in both(f"Comm.{mode}send", SENDS, send)),
    *((f"Comm.{mode}send_init", SENDS, send_init(f"{mode}send_init")) for mode in ("", "b", "r")),
    *both("Comm.ssend", NEEDS_PEER, send),
    ("Comm.ssend_init", NEEDS_PEER, send_init("ssend_init")),
    *both("Comm.recv", NEEDS_PEER, lambda m: lambda comm, data: getattr(comm, m)(PEER, out=data)),
    *both("Comm.sendrecv", NEEDS_PEER, lambda m: lambda comm, data: getattr(comm, m)(data, PEER)),
    ("Comm.recv", NEEDS_PEER, lambda comm: comm.recv()),
    ("Comm.recv", NEEDS_COMM, receive_own),
    ("Comm.recv_init", NEEDS_PEER, lambda comm, data: comm.recv_init(PEER, out=data).start()),
    ("Persistent.start", NEEDS_PEER, lambda persistent: persistent.start()),
    ("Comm.probe", NEEDS_PEER, lambda comm: comm.probe(PEER)),
    ("Comm.mprobe", NEEDS_PEER, lambda comm: comm.mprobe(PEER)),
    ("Comm.iprobe", POLLS, lambda comm: comm.iprobe(PEER)),
    ("Comm.improbe", POLLS, lambda comm: comm.improbe(PEER)),
    ("Comm.messages", (REVOKED, FAILED, TRUE, REFUSED), lambda comm: is_empty(comm.messages())),
    *both("Message.recv", NEEDS_COMM, lambda m: lambda message: equals(getattr(message, m)(), 7)),
    ("Message.status", INERT, lambda received: received.status.source == PEER),
    # Requests that were pending.
    ("Request.result", WAS_PENDING, lambda pending: once_settled(pending, lambda r: r.result())),
    ("Request.done", INERT, lambda pending: once_settled(pending, lambda r: r.done())),
    ("Request.cancel", INERT, lambda pending: once_settled(pending, lambda r: not r.cancel())),
    ("Request.status", INERT, lambda pending: once_settled(pending, lambda r: not r.status.nbytes)),
    (
        "Request.cancelled",
        ("False", "False", "False", TRUE),
        lambda pending: once_settled(pending, lambda r: r.cancelled()),
    ),
    ("Request.wait", WAS_PENDING, lambda pending: asyncio.to_thread(pending.wait)),
    ("Call.wait", NEEDS_PEER, lambda comm: asyncio.to_thread(comm.barrier().wait)),
    ("waitall", WAS_PENDING, lambda pending: mpi.waitall([pending])),
    ("waitany", WAS_PENDING, lambda pending: mpi.waitany([pending])),
    ("waitsome", WAS_PENDING, lambda pending: mpi.waitsome([pending])),
    # Collectives.
    *both("Comm.barrier", NEEDS_PEER, lambda m: lambda comm: getattr(comm, m)()),
    *both("Comm.bcast", NEEDS_PEER, lambda m: lambda comm, data: getattr(comm, m)(data, out=data)),
    *(
        row
        for name in ("reduce", "allreduce", "scan", "exscan", "gather", "allgather")
        for row in both(f"Comm.{name}", NEEDS_PEER, of_data)
    ),
    *(
        row
        for name in ("scatter", "alltoall", "reduce_scatter")
        for row in both(f"Comm.{name}", NEEDS_PEER, of_items)
    ),
    # Communicators.
    *both("Comm.dup", NEEDS_PEER, lambda m: lambda comm: getattr(comm, m)()),
    ("Comm.split", NEEDS_PEER, lambda comm: comm.split(0)),
    ("Comm.split_shared", NEEDS_PEER, lambda comm: comm.split_shared()),
    ("Comm.create", NEEDS_PEER, lambda comm: comm.create(comm.group)),
    ("Comm.cart", NEEDS_PEER, lambda comm: comm.cart([2])),
    ("Comm.graph", NEEDS_PEER, lambda comm: comm.graph([PEER], [PEER])),
    ("Comm.set_info", NEEDS_PEER, lambda comm: comm.set_info({})),
    ("Comm.get_info", INERT, lambda comm: "segment_size" in comm.get_info()),
    ("Comm.free", LOCAL, lambda buffered: ends(buffered.free())),
    ("Comm.revoke", LOCAL, lambda comm: comm.revoke() is None),
    ("Comm.agree", (TRUE, TRUE, DEADLOCK, REFUSED), lambda comm: equals(comm.agree(5), 5)),
    ("Comm.shrink", (TRUE, TRUE, DEADLOCK, REFUSED), lambda comm: ends(comm.shrink())),
    ("Comm.failed", ("False", TRUE, "False", "False"), lambda comm: comm.failed == (PEER,)),
    ("Comm.rank", INERT, lambda comm: comm.rank == CALLER),
    ("Comm.size", INERT, lambda comm: comm.size == 2),
    ("Comm.group", INERT, lambda comm: list(comm.group) == [0, 1]),
    ("Comm.session", INERT, lambda comm, session: comm.session is session),
    ("Session.world", INERT, lambda session: session.world.size == 2),
    ("Session.psets", INERT, lambda session: "mpi://SELF" in session.psets),
    ("Session.comm", LOCAL, lambda session: ends(session.comm("mpi://SELF"))),
    # An executor cannot be entered, so none of its calls can be reached.
    *(
        (f"Executor.{name}", NEEDS_PEER, lambda comm: inside(mpi.Executor(comm, root=CALLER)))
        for name in ("submit", "map", "shutdown")
    ),
    # Topologies.
    *both(
        "CartComm.neighbor_allgather",
        NEEDS_PEER,
        lambda m: lambda cart, data: getattr(cart, m)(data),
    ),
    *both(
        "GraphComm.neighbor_alltoall",
        NEEDS_PEER,
        lambda m: lambda graph, data: getattr(graph, m)([data]),
    ),
    ("CartComm.sub", NEEDS_PEER, lambda cart: cart.sub([True])),
    ("CartComm.shift", INERT, lambda cart: cart.shift(0) == (PEER, mpi.PROC_NULL)),
    ("CartComm.coords_of", INERT, lambda cart: cart.coords_of(1) == (1,)),
    ("CartComm.rank_of", INERT, lambda cart: cart.rank_of([1]) == 1),
    ("CartComm.dims", INERT, lambda cart: cart.dims == (2,)),
    ("CartComm.periods", INERT, lambda cart: cart.periods == (False,)),
    ("CartComm.coords", INERT, lambda cart: cart.coords == (CALLER,)),
    ("GraphComm.sources", INERT, lambda graph: graph.sources == (PEER,)),
    ("GraphComm.destinations", INERT, lambda graph: graph.destinations == (PEER,)),
    # Buffers.
    ("Comm.attach_buffer", LOCAL, lambda comm: comm.attach_buffer(64) is None),
    ("Comm.detach_buffer", LOCAL, lambda buffered: detached(buffered)),
    *both("Comm.flush_buffer", LOCAL, lambda m: lambda buffered: ends(getattr(buffered, m)())),
    ("Session.attach_buffer", LOCAL, lambda session: session.attach_buffer(4 << 20) is None),
    *both("Session.flush_buffer", LOCAL, lambda m: lambda session: ends(getattr(session, m)())),
    ("Session.detach_buffer", LOCAL, lambda session: detached(session)),
    ("attach_buffer", INERT, lambda: with_rank_buffer(lambda: ends(asyncio.sleep(0)))),
    ("flush_buffer", INERT, lambda: with_rank_buffer(lambda: ends(mpi.flush_buffer()))),
    ("iflush_buffer", INERT, lambda: with_rank_buffer(lambda: ends(mpi.iflush_buffer()))),
    ("detach_buffer", INERT, lambda: with_rank_buffer(lambda: detached(mpi))),
    # Windows. Each row that takes one runs on an allocated and on a created window.
    ("Comm.win_allocate", NEEDS_PEER, lambda comm: comm.win_allocate(4, float)),
    ("Comm.win_create", NEEDS_PEER, lambda comm, data: comm.win_create(data)),
    ("Window.fence", NEEDS_PEER, lambda win: win.fence()),
    ("Window.set_info", NEEDS_PEER, lambda win: win.set_info({})),
    ("Window.access", NEEDS_PEER, lambda win: inside(win.access([PEER]))),
    ("Window.expose", NEEDS_PEER, lambda win: inside(win.expose([PEER]))),
    ("Window.lock", NEEDS_TARGET, lambda win: ends(inside(win.lock(PEER)))),
    ("Window.lock", NEEDS_COMM, lambda win: ends(inside(win.lock(CALLER)))),
    ("Window.lock_all", NEEDS_TARGET, lambda win: ends(inside(win.lock_all()))),
    ("Window.put", NEEDS_TARGET, locked(lambda win, data: win.put(data, PEER))),
    ("Window.get", NEEDS_TARGET, locked(lambda win, data: win.get(PEER, out=data))),
    ("Window.accumulate", NEEDS_TARGET, locked(lambda win, data: win.accumulate(data, PEER))),
    ("Window.get_accumulate", NEEDS_TARGET, locked(lambda w, data: w.get_accumulate(data, PEER))),
    ("Window.fetch_and_op", NEEDS_TARGET, locked(lambda win, _: win.fetch_and_op(1, PEER))),
    ("Window.compare_and_swap", NEEDS_TARGET, locked(lambda w, _: w.compare_and_swap(1, 0, PEER))),
    ("Window.flush", NEEDS_TARGET, locked(lambda win, _: win.flush(PEER))),
    ("Window.flush_local", NEEDS_TARGET, locked(lambda win, _: win.flush_local())),
    ("Window.free", (TRUE, TRUE, DEADLOCK, REFUSED), lambda win: ends(win.free())),
    ("Window.sync", LOCAL, lambda win: win.sync() is None),
    ("Window.get_info", LOCAL, lambda win: "accumulate_ops" in win.get_info()),
    ("Window.shared_query", LOCAL, lambda win: win.shared_query(CALLER) is win.local),
    ("Window.local", INERT, lambda win: not win.local.any()),
    ("Window.rank", INERT, lambda win: win.rank == CALLER),
    ("Window.size", INERT, lambda win: win.size == 2),
]

# These need no session, start a job, or end it.
APART = {"Group", "Op", "Status", "alloc", "dims_create", "reduce_local", "run", "run_inprocess"}
APART |= {"launch", "Comm.abort"}


class Objects:
    """Makes what a row's parameters name. Both ranks do so together."""

    def __init__(self, session, count):
        self.session, self.count = session, count
        self.comms, self.arrays, self.blocks = [], [], []

    async def of_row(self, call, allocated):
        names = inspect.signature(call).parameters
        self.allocated = allocated
        return [await getattr(self, f"make_{name}")() for name in names]

    def tracked(self, array):
        self.arrays.append(weakref.ref(array))
        return array

    async def make_session(self):
        return self.session

    async def make_data(self):
        return self.tracked(np.zeros(self.count, np.int64))

    async def make_comm(self, making=None):
        self.comms.append(await (self.session.world.dup() if making is None else making))
        return self.comms[-1]

    async def make_cart(self):
        return await self.make_comm(self.session.world.cart([2]))

    async def make_graph(self):
        other = [1 - self.session.world.rank]
        return await self.make_comm(self.session.world.graph(other, other))

    async def make_buffered(self):
        comm = await self.make_comm()
        comm.attach_buffer(4 << 20)
        return comm

    async def make_persistent(self):
        return (await self.make_comm()).recv_init(PEER)

    async def make_pending(self):
        comm = await self.make_comm()
        return comm.irecv(PEER, out=await self.make_data()) if comm.rank == CALLER else None

    async def make_message(self):
        comm = await self.make_comm()
        return await (comm.mprobe(PEER) if comm.rank == CALLER else comm.send(7, CALLER))

    async def make_received(self):
        message = await self.make_message()
        if message is not None:
            await message.recv()
        return message

    async def make_win(self):
        comm = await self.make_comm()
        if self.allocated:
            win = await comm.win_allocate(self.count, np.int64)
        else:
            win = await comm.win_create(np.zeros(self.count, np.int64))
        self.tracked(win.local)
        return win

    async def make_held(self):
        win = await self.make_win()
        if win.rank == CALLER:
            await win.lock(PEER).__aenter__()
        return win


def cases():
    for name, outcomes, call in TABLE:
        on_window = {"win", "held"} & inspect.signature(call).parameters.keys()
        for allocated in (True, False) if on_window else (None,):
            yield name, outcomes, call, allocated


async def describe(call, arguments):
    try:
        async with asyncio.timeout(10):
            return str(await outcome_of(lambda: call(*arguments)))
    except (Exception, asyncio.CancelledError) as error:
        refused = isinstance(error, mpi.MPIError) and "session" in str(error)
        if refused and type(error) in (mpi.MPIError, mpi.ArgumentError):
            return REFUSED
        name = type(error).__name__
        return name if name in WAS_PENDING else repr(error)


async def make_calls(state, prepared):
    """Return the rows whose outcome is wrong."""
    wrong = []
    for (name, outcomes, call, allocated), arguments in zip(cases(), prepared, strict=True):
        expected, found = outcomes[STATES.index(state)], await describe(call, arguments)
        if expected == UNRECEIVED:
            expected = "None" if arguments[-1].size == 1 else DEADLOCK
        if found != expected:
            wrong.append(f"{name} ({allocated=}): {found:.200}, and not {expected}")
    return wrong


async def play_peer(state, world, objects, prepared):
    if state == "revoked":
        for comm in objects.comms:
            comm.revoke()
        await world.send(None, CALLER)
        for (name, _, call, _), arguments in zip(cases(), prepared, strict=True):
            if name in ("Comm.agree", "Comm.shrink"):  # Every living rank must call these.
                await call(*arguments)
        await world.recv(CALLER)
    elif state == "dead":
        if len(world._actor.node.ranks) == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        raise KeyError  # A rank that shares its process dies to the others like this.
    elif state == "abandoned":
        with pytest.raises(mpi.RankFailedError):
            await world.recv(CALLER)


async def play_caller(state, world, prepared):
    if state == "abandoned":
        raise KeyError
    with suppress(mpi.RankFailedError, mpi.DeadlockError):
        await world.recv(PEER)
    wrong = await make_calls(state, prepared)
    if state == "revoked":
        await world.send(None, PEER)
    return wrong


async def play(outer, state, count):
    with suppress(KeyError):
        async with mpi.Session() as session:
            world, objects = session.world, Objects(session, count)
            prepared = [await objects.of_row(call, kind) for _, _, call, kind in cases()]
            await world.barrier()
            if world.rank == PEER:
                await world.recv(CALLER)
                await play_peer(state, world, objects, prepared)
            else:
                await world.send(None, PEER)
                wrong = await play_caller(state, world, prepared)
    if outer.rank == PEER:
        return None
    if state == "abandoned":
        wrong = await make_calls(state, prepared)
    arrays = objects.arrays
    del session, world, objects, prepared
    inbox, windows = outer._actor.inbox, outer._services.windows

    def leaks():
        gc.collect()
        kept = sum(array() is not None for array in arrays)
        return kept, len(windows.memberships), inbox.unexpected.count, inbox.posted.count

    with suppress(TimeoutError):
        async with asyncio.timeout(10):
            while any(leaks()):  # The peer may have yet to leave.
                await asyncio.sleep(0.05)
    return wrong, leaks()


@pytest.mark.filterwarnings("ignore:nobody received")
@pytest.mark.parametrize("count", [1, 300_000], ids=["eager", "rendezvous"])
@pytest.mark.parametrize("state", STATES)
async def test_every_call_ends_as_the_table_says_and_leaks_nothing(transport, state, count):
    if transport == "inprocess":
        results = await mpi.run_inprocess(play, 2, state, count)
    else:
        results = await launch(play, 2, state, count, transport=transport, survive=True)
    wrong, leaks = results[CALLER]
    assert not wrong, "\n".join(wrong)
    assert not any(leaks), f"arrays, windows, messages and receives that are kept: {leaks}"


def test_the_table_names_every_public_call():
    public = set()
    for name in set(mpi.__all__) - APART:
        value = getattr(mpi, name)
        if isinstance(value, type) and not issubclass(value, BaseException):
            inherited = dir(mpi.Comm) if name in ("CartComm", "GraphComm") else ()
            members = {*dir(value), *getattr(value, "__annotations__", ())} - {*inherited}
            if name in ("Request", "Call"):
                members -= {"send", "throw", "close"}  # Every coroutine's.
            members -= vars(Mpi4pySpellings).keys()  # They only say what to write instead.
            public |= {f"{name}.{member}" for member in members if not member.startswith("_")}
        elif inspect.isroutine(value):
            public.add(name)
    named = {name for name, _, _ in TABLE}
    # The two topologies have their neighbourhood from one base.
    shared = set(dir(mpi.CartComm)) & set(dir(mpi.GraphComm))
    for name in list(named):
        if name.startswith(("Cart", "Graph")) and (member := name.partition(".")[2]) in shared:
            named |= {f"CartComm.{member}", f"GraphComm.{member}"}
    assert public - APART == named
