"""Windows: how they are made, and the calls that synchronise them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, SupportsIndex

import cython
import numpy as np
from cython.cimports.actormpi.api.handle import as_call
from cython.cimports.actormpi.base.operation import DONE

from actormpi.actor.context import SessionState
from actormpi.api.collectives import _Collectives
from actormpi.api.group import Group, integers
from actormpi.api.one_sided import OneSided
from actormpi.api.request import Call
from actormpi.base.arena import alloc
from actormpi.base.errors import ArgumentError, ArgumentTypeError, MPIError
from actormpi.base.operation import Operation
from actormpi.base.out_buffers import as_out
from actormpi.services.windows.creation import Creation
from actormpi.services.windows.epochs import Access, Epoch, Exposure, Locking
from actormpi.services.windows.lifetime import Membership


class Window(OneSided):
    """An array on each rank of a communicator, which the other ranks read and write.

    `local` is this rank's array. Operations need an epoch: they stand between two `fence`
    calls, or inside `lock`, `lock_all` or `access`. Each returns a `Request`, which need not
    be waited for: a flush or the end of the epoch completes it. Enter those three with
    `async with`, or with `with` to block the thread.
    """

    _blocks: dict[object, Block]  # Kept, because making one costs more than taking a lock.
    _everyone: Group | None
    _membership: Membership

    def __init__(self, membership: Membership) -> None:
        super().__init__(membership.window)
        self._membership = membership
        self._blocks = {}

    def shared_query(self, rank: SupportsIndex) -> Any:
        """Return the array of a rank on this host, in an allocated window. `free` ends it."""
        with self._lock:
            self._window.check_usable()
            target: cython.long = self._target_of(rank)
            if target == self.rank:
                return self.local
            directory = self._window.directory
            array = None if target < 0 else directory.array_of(target, self.local.dtype)
            if array is None:
                raise MPIError(
                    f"rank {self.rank} cannot map rank {rank}'s part of this window. That takes "
                    "win_allocate, on ranks that share memory: see split_shared.",
                    "ERR_RMA_FLAVOR",
                )
            return array

    def sync(self) -> None:
        """Order this rank's loads and stores in the window, and serve what has arrived."""
        self._lock.acquire()
        try:
            self._window.check_usable()
            self._window.sync()
        finally:
            self._lock.release()

    def fence(self) -> Call[None]:
        """With all ranks: complete every operation so far, and open an epoch on every target."""
        self._lock.acquire()
        try:
            self._window.check_usable()
            return as_call(self._window.session, self._window.start_fence(), "fence")
        finally:
            self._lock.release()

    def lock(self, target: SupportsIndex, exclusive: Any = True) -> Block:
        """Hold the target's lock for a block, whose end completes the operations."""
        if exclusive is not True and exclusive is not False and type(exclusive) is not np.bool_:
            raise ArgumentError(
                f"exclusive must be True or False, not {exclusive!r}.", "ERR_LOCKTYPE"
            )
        rank: cython.long = self._target_of(target)
        if rank < 0:
            return Block(Locking(self._window, "lock", [], True))
        key = 2 * rank + (1 if exclusive else 0)
        block: Block | None = self._blocks.get(key)
        if block is None:
            epoch = Locking(self._window, "lock", [rank], bool(exclusive))
            block = self._blocks[key] = Block(epoch)
        return block

    def lock_all(self) -> Block:
        """Hold a shared lock on every rank for a block. It is not collective."""
        if self._everyone is None:
            self._everyone = Group(self._window.context.members)
        return self._group_block(Locking, "lock_all", self._everyone)

    def access(self, group: Iterable[int]) -> Block:
        """Use the windows of `group` in a block, once each has entered `expose`."""
        return self._group_block(Access, "access", group)

    def expose(self, group: Iterable[int]) -> Block:
        """Let `group` use this rank's window. The block ends when each has left `access`."""
        return self._group_block(Exposure, "expose", group)

    def flush(self, target: SupportsIndex | None = None) -> Call[None]:
        """Under a lock: complete the operations so far, on one target or all, at both ends."""
        return self._flush("flush", target, False)

    def flush_local(self, target: SupportsIndex | None = None) -> Call[None]:
        """As `flush`, but only here: arrays may change again, and fetched values are in."""
        return self._flush("flush_local", target, True)

    def free(self) -> Call[None]:
        """With all ranks: end the window, once all have finished with it. `local` stays valid.

        It also frees a window that is revoked, or that has lost a rank. It raises only for a
        failure that it meets while it waits, and the window is then freed all the same.
        """
        with self._lock:
            self._window.check_usable()
            return as_call(self._window.session, self._membership.free(), "free")

    def get_info(self) -> dict[str, str]:
        """Return the values of `accumulate_ordering` and `accumulate_ops` that are in force."""
        with self._lock:
            self._window.check_usable()
            return self._membership.get_info()

    def set_info(self, info: Mapping[str, object]) -> Call[None]:
        """With all ranks: change the keys that `info` names, for later operations."""
        with self._lock:
            self._window.check_usable()
            return as_call(self._window.session, self._membership.set_info(info), "set_info")

    def __repr__(self) -> str:
        return f"<Window: rank {self.rank} of {self.size}, {self.local.dtype} {self.local.shape}>"

    def _flush(self, call: str, target: object, local: cython.bint) -> Call[None]:
        self._lock.acquire()
        try:
            self._window.check_usable()
            rank: cython.long = -1 if target is None else self._target_of(target)
            nobody: cython.bint = rank < 0 and target is not None
            flush: Operation = DONE if nobody else self._window.flush(rank, local, call)
            return as_call(self._window.session, flush, call)
        finally:
            self._lock.release()

    def _ranks_of(self, group: Any) -> list[Any]:
        """A `Group` holds world ranks; any other sequence, ranks of this window."""
        ranks: list[Any]
        if type(group) is Group:
            ranks = [self._window.context.local_rank(member) for member in group._members]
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
            block = self._blocks[call] = Block(kind(self._window, call, ranks, False))
        block.group = group
        return block


class Block:
    """An epoch, for `with` or `async with`. It can be entered again once it has been left."""

    epoch: Epoch
    group: object

    def __init__(self, epoch: Epoch) -> None:
        self.epoch = epoch

    def __aenter__(self) -> Call[None]:
        return self._enter()

    def __aexit__(self, kind: object, error: object, traceback: object) -> Call[None]:
        return self._exit(error)

    def __enter__(self) -> None:
        self._enter().wait()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._exit(error).wait()

    def __await__(self) -> Any:
        call = self.epoch.call
        raise ArgumentTypeError(f"{call}() opens a block. Write `async with win.{call}(...):`.")

    def _enter(self) -> Call[None]:
        session: SessionState = self.epoch.window.session
        session.lock.acquire()
        try:
            return as_call(session, self.epoch.open(), self.epoch.call)
        finally:
            session.lock.release()

    def _exit(self, error: object) -> Call[None]:
        session: SessionState = self.epoch.window.session
        if session.closed or session.lock.is_inherited():  # The epoch is over, or is the parent's.
            return as_call(None, DONE, self.epoch.call)
        session.lock.acquire()
        try:
            closing: Operation = self.epoch.close(error)
            # A coroutine that is being closed must not yield to its loop.
            at_once: cython.bint = error is not None and closing.finished
            return as_call(None if at_once else session, closing, self.epoch.call)
        finally:
            session.lock.release()


def allocate(comm: _Collectives, shape: Any, dtype: Any, info: Any) -> Call[Any]:
    return _make(comm, "win_allocate", partial(alloc, shape, dtype), info)


def create(comm: _Collectives, array: Any, info: Any) -> Call[Any]:
    return _make(comm, "win_create", partial(_lent, array), info)


def _lent(array: Any) -> Any:
    if array is None or isinstance(array, dict | list | tuple):
        raise ArgumentTypeError(
            f"win_create takes one writable array, not {type(array).__name__}. A rank with nothing "
            "to expose passes an empty array of the window's dtype.",
            "ERR_BUFFER",
        )
    return as_out(array)


def _make(comm: _Collectives, call: str, memory: Callable[[], Any], info: Any) -> Call[Any]:
    with comm._state.lock:
        comm._check_usable()
        windows = comm._services.windows
        creation = Creation(windows, comm._coll, comm._context, call, memory, info, Window)
        return as_call(comm._state, creation, call)
