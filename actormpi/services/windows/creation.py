"""Make a window: one collective on the communicator, in two passes up and down a tree.

The first pass builds a table of every rank's memory. The second is a barrier, because no rank
may be sent a control message before it knows the window. The actors of a process share one copy
of the table, so time and memory grow in step with the ranks.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from actormpi.actor.context import Context
from actormpi.actor.node import Node
from actormpi.actor.routine import Routine
from actormpi.base.arrays import array_address
from actormpi.base.errors import ArgumentTypeError, CollectiveMismatchError
from actormpi.base.operation import Operation
from actormpi.services.collectives.collective import Collective, begin
from actormpi.services.collectives.context import CollectiveContext
from actormpi.services.collectives.kinds import kind_of
from actormpi.services.windows.control import new_control
from actormpi.services.windows.lifetime import Info, Membership, Windows
from actormpi.services.windows.state import WindowState

# By node and context id: the tables that some actor of this process holds.
_tables: WeakValueDictionary[tuple[Node, int], NDArray[np.int64]] = WeakValueDictionary()


class Creation(Routine):
    """Makes a window. `memory` returns the rank's array, or raises, which fails every rank."""

    array: Any = None
    membership: Membership | None = None
    settled = False  # It is known which array the window keeps.

    def __init__(
        self,
        windows: Windows,
        coll: CollectiveContext,
        parent: Context,
        call: str,
        memory: Callable[[], NDArray[Any]],
        info: Info,
        wrap: Callable[[Membership], object],
    ) -> None:
        self.windows, self.coll, self.parent, self.call = windows, coll, parent, call
        self.shared = call == "win_allocate"
        collective = begin(coll, kind_of(call), self._prepare, (memory, info), None)
        self.start(parent.session, self._conclude(collective, wrap))

    def _prepare(self, collective: Collective, arguments: Any, out: None) -> Any:
        memory, info = arguments
        self.policy = self.windows.ordering.propose(None, info)
        array = memory()
        if array.dtype.hasobject or not array.itemsize:
            raise ArgumentTypeError(
                f"a window cannot hold the dtype {array.dtype}. Use one of a fixed size, "
                "without Python objects."
            )
        self.array = array
        control = new_control(self.parent.size, array, self.shared)
        blocks = [control, array] if self.shared else [control]
        for link in self.coll.actor.engine.links:
            if any(self.parent.local_rank(rank) >= 0 for rank in link.ranks):
                for block in blocks:
                    link.share(array_address(block))
        return self._exchange(collective, blocks)

    async def _exchange(self, collective: Collective, blocks: list[Any]) -> None:
        actor, rank = self.coll.actor, self.parent.rank
        parent, children = self.coll.layout().links(rank, 0, "auto", flat=True)
        dtype = self.array.dtype
        rows = np.array([rank, self.array.size, array_address(blocks[0])], np.int64).tobytes()
        subtree = [rows]
        for child in children:
            theirs, rows = await _receive(collective, child)
            if np.dtype(theirs) != dtype:
                raise CollectiveMismatchError(
                    f"the dtype is {dtype} on rank {rank}, but {np.dtype(theirs)} on rank "
                    f"{child}. Give every rank the same dtype; the shapes may differ."
                )
            subtree.append(rows)
        rows = b"".join(subtree)
        if parent < 0:
            # Odd ones, so that closing never takes what is left on them for the user's messages.
            ids = [actor.new_context_id() + 1 for _ in range(2)]
            unsorted = np.frombuffer(rows, np.int64).reshape(-1, 3)
            rows = unsorted[unsorted[:, 0].argsort(), 1:].tobytes()
        else:
            # Text is quicker than a pickle, but does not tell the format of a `longdouble`.
            name = dtype.str if dtype.isbuiltin == 1 and dtype.char not in "gG" else dtype
            collective.send(parent, collective.encode([name, rows]))
            *ids, rows = await _receive(collective, parent)
        key = actor.node, ids[0]
        table = _tables[key] if rows is None else np.frombuffer(rows, np.int64)
        _tables[key] = table
        window = WindowState(
            self.coll, self.parent, ids, table, self.array, self.shared, self.policy
        )
        self.membership = self.windows.join(window, self.policy, blocks)
        for child in reversed(children):
            sibling = self.parent.world_rank(child) in actor.node.ranks
            collective.send(child, collective.encode([*ids, None if sibling else table.tobytes()]))
        for child in children:
            await collective.receive(child)
        if parent >= 0:
            collective.send(parent, collective.encode(None))
            await collective.receive(parent)
        for child in reversed(children):
            collective.send(child, collective.encode(None))
        await collective.drain()

    async def _conclude(
        self, collective: Operation, wrap: Callable[[Membership], object]
    ) -> object:
        try:
            await collective
        except Exception:
            self.array, self.settled = None, True
            if self.membership is not None:  # Other ranks may have been given the window.
                await self.membership.leave(self, revoke=True)
            raise
        assert self.membership is not None
        return wrap(self.membership)

    def outcome(self) -> Any:
        if self.membership is not None and not self.settled:
            self.settled = True
            self.membership.window.region.publish()
        return self.value

    def abandon(self, plain: bool) -> bool:
        """The window goes on, for the other ranks, on a copy of the caller's array."""
        if not self.shared and not self.settled and self.array is not None:
            self.settled = True
            self.array = self.array.copy()
            if self.membership is not None and not self.membership.window.stopped:
                self.membership.window.region.adopt(self.array)
        return True

    def describe(self) -> str:
        return self.call


async def _receive(collective: Collective, source: int) -> Any:
    receive = collective.receive(source)
    await receive
    return receive.result()
