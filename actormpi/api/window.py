"""Windows: how they are made, and the calls that synchronise them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, SupportsIndex

import cython
import numpy as np
from cython.cimports.actormpi.api.handle import as_call
from cython.cimports.actormpi.base.operation import DONE

from actormpi.api.collectives import Collectives
from actormpi.api.group import Group, integers
from actormpi.api.one_sided import OneSided
from actormpi.api.waiting import settled
from actormpi.base.arena import alloc
from actormpi.base.errors import ArgumentError, ArgumentTypeError, MPIError, name_ranks
from actormpi.base.operation import Operation
from actormpi.base.out_buffers import as_out
from actormpi.services.windows import lifetime
from actormpi.services.windows.epochs import Access, Epoch, Exposure, Locking
from actormpi.services.windows.state import WindowState


class Window(OneSided):
    """An array on each rank of a communicator, which the other ranks read and write.

    `local` is this rank's array. Operations need an epoch: they stand between two `fence`
    calls, or inside `lock`, `lock_all` or `access`. Each returns a `Request`, which need not
    be awaited: a flush or the end of the epoch completes it.
    """

    _blocks: dict[object, Block]  # Kept, because making one costs more than taking a lock.
    _everyone: Group
    _windows: lifetime.Windows

    def __init__(self, windows: lifetime.Windows, member: WindowState) -> None:
        super().__init__(member)
        self._windows = windows
        self._blocks = {}
        self._everyone = Group(member.context.members)

    def shared_query(self, rank: SupportsIndex) -> Any:
        """Return the array of a rank on this host, in an allocated window. `free` ends it."""
        self._member.check_usable()
        target: cython.long = self._target_of(rank)
        array = None if target < 0 else self._member.parts[target].array
        if array is None:
            raise MPIError(
                f"rank {self.rank} cannot map rank {rank}'s part of this window. That takes "
                "win_allocate, on ranks that share memory: see split_shared.",
                "ERR_RMA_FLAVOR",
            )
        return array

    def sync(self) -> None:
        """Order this rank's loads and stores in the window, and serve what has arrived."""
        self._member.check_usable()
        self._member.sync()

    def fence(self) -> Coroutine[Any, Any, None]:
        """With all ranks: complete every operation so far, and open an epoch on every target."""
        self._member.check_usable()
        return as_call(self._member.session, self._member.open_all(), "fence")

    def lock(
        self, target: SupportsIndex, exclusive: Any = True
    ) -> AbstractAsyncContextManager[None]:
        """Hold the target's lock for an `async with` block, whose end completes the operations."""
        if exclusive is not True and exclusive is not False and type(exclusive) is not np.bool_:
            raise ArgumentError(
                f"exclusive must be True or False, not {exclusive!r}.", "ERR_LOCKTYPE"
            )
        rank: cython.long = self._target_of(target)
        if rank < 0:
            return self._block(Locking, "lock", [], True)
        key = 2 * rank + (1 if exclusive else 0)
        block: Block | None = self._blocks.get(key)
        if block is None:
            block = self._blocks[key] = self._block(Locking, "lock", [rank], bool(exclusive))
        return block

    def lock_all(self) -> AbstractAsyncContextManager[None]:
        """Hold a shared lock on every rank for an `async with` block. It is not collective."""
        return self._group_block(Locking, "lock_all", self._everyone)

    def access(self, group: Iterable[int]) -> AbstractAsyncContextManager[None]:
        """Use the windows of `group` in an `async with` block, once each has entered `expose`."""
        return self._group_block(Access, "access", group)

    def expose(self, group: Iterable[int]) -> AbstractAsyncContextManager[None]:
        """Let `group` use this rank's window. The block ends when each has left `access`."""
        return self._group_block(Exposure, "expose", group)

    def flush(self, target: SupportsIndex | None = None) -> Coroutine[Any, Any, None]:
        """Under a lock: complete the operations so far, on one target or all, at both ends."""
        return self._flush("flush", target, False)

    def flush_local(self, target: SupportsIndex | None = None) -> Coroutine[Any, Any, None]:
        """As `flush`, but only here: arrays may change again, and fetched values are in."""
        return self._flush("flush_local", target, True)

    def free(self) -> Coroutine[Any, Any, None]:
        """With all ranks: end the window, once all have finished with it. `local` stays valid."""
        self._member.check_usable()
        return as_call(self._member.session, lifetime.free(self._windows, self._member), "free")

    def get_info(self) -> dict[str, str]:
        """Return the values of `accumulate_ordering` and `accumulate_ops` that are in force."""
        return self._member.actions.policy.info()

    def set_info(self, info: Mapping[str, object]) -> Coroutine[Any, Any, None]:
        """With all ranks: change the keys that `info` names, for later operations."""
        self._member.check_usable()
        return as_call(self._member.session, lifetime.set_info(self._member, info), "set_info")

    def __repr__(self) -> str:
        return f"<Window: rank {self.rank} of {self.size}, {self._dtype} {self.local.shape}>"

    def _flush(self, call: str, target: object, local: cython.bint) -> Coroutine[Any, Any, None]:
        self._member.check_usable()
        rank: cython.long = -1 if target is None else self._target_of(target)
        nobody: cython.bint = rank < 0 and target is not None
        flush: Operation = DONE if nobody else self._member.flush(rank, local, call)
        return as_call(self._member.session, flush, call)

    def _ranks_of(self, group: Any) -> list[Any]:
        """A `Group` holds world ranks; any other sequence, ranks of this window."""
        ranks: list[Any]
        if type(group) is Group:
            ranks = [self._member.context.local_rank(member) for member in group._members]
            if -1 in ranks:
                raise ArgumentError(f"{group!r} has ranks outside this window.", "ERR_GROUP")
            return ranks
        ranks = [self._target_of(rank) for rank in integers(group, "group", "ERR_GROUP")]
        return sorted(set(ranks) - {-1})

    def _group_block(self, kind: Any, call: str, group: Any) -> Block:
        """Return the block of the last such call, if that named the same ranks."""
        block: Block | None = self._blocks.get(call)
        if block is not None and type(group) is Group and group is block.group:
            return block
        ranks: list[Any] = self._ranks_of(group)
        if block is None or block.epoch.ranks != ranks:
            block = self._blocks[call] = self._block(kind, call, ranks, False)
        block.group = group
        return block

    def _block(self, kind: Any, call: str, ranks: list[Any], exclusive: cython.bint) -> Block:
        block: Block = Block.__new__(Block)
        block.epoch = kind()
        block.epoch.member = self._member
        block.epoch.call = call
        block.epoch.ranks = ranks
        block.epoch.exclusive = exclusive
        return block


class Block:
    """An epoch, as the subject of `async with`. It can be entered again once it has been left."""

    epoch: Epoch
    group: object

    def __aenter__(self) -> Any:
        epoch: Epoch = self.epoch
        epoch.member.check_usable()
        if epoch.live:
            raise epoch.member.out_of_turn(
                f"enter {epoch.call}() of {name_ranks(epoch.ranks)}",
                "it is inside that already. Tasks of one rank must share the epoch, or take turns "
                "with an asyncio.Lock",
            )
        if epoch.finished:
            epoch = self.epoch = epoch.again()
        epoch.open()
        return as_call(epoch.member.session, epoch, epoch.call)

    def __await__(self) -> Any:
        call = self.epoch.call
        raise ArgumentTypeError(f"{call}() opens a block. Write `async with win.{call}(...):`.")

    def __aexit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        epoch: Epoch = self.epoch
        member: WindowState = epoch.member
        if member.session.closed:  # Closing has ended the epoch.
            return as_call(None, DONE, epoch.call)
        if not epoch.live or not epoch.finished:
            raise member.out_of_turn(f"leave {epoch.call}()", "it is not inside it")
        member.session.node.check_thread()
        closing: Operation = epoch.close()
        if error is None:
            return as_call(member.session, closing, epoch.call)
        patient = isinstance(error, Exception) and type(epoch) is not Exposure
        return _unwind(member.session, closing, patient)


async def _unwind(session: Any, closing: Operation, patient: bool) -> None:
    """End an epoch under an exception, which no later error hides and no other rank's call delays.

    What is not waited for goes on by itself, without the caller's arrays.
    """
    try:
        if patient:
            await settled(session, closing, "end of epoch")
    finally:
        while not closing.abandon(False):
            await asyncio.sleep(0)


def allocate(comm: Collectives, shape: Any, dtype: Any, info: Any) -> Coroutine[Any, Any, Any]:
    return _make(comm, "win_allocate", partial(alloc, shape, dtype), info)


def create(comm: Collectives, array: Any, info: Any) -> Coroutine[Any, Any, Any]:
    return _make(comm, "win_create", partial(_lent, array), info)


def _lent(array: Any) -> Any:
    memory = None if array is None or isinstance(array, dict | list | tuple) else as_out(array)
    if memory is None:
        raise ArgumentTypeError(
            f"win_create takes one writable array, not {type(array).__name__}. A rank with nothing "
            "to offer passes an empty array of the window's dtype.",
            "ERR_BUFFER",
        )
    return memory


def _make(
    comm: Collectives, call: str, memory: Callable[[], Any], info: Any
) -> Coroutine[Any, Any, Any]:
    comm._check_usable()
    session = comm._state
    windows = comm._services.windows
    creation = lifetime.Creation(
        windows, comm._coll, comm._context, call, memory, info, partial(Window, windows)
    )
    return as_call(session, creation, call)
