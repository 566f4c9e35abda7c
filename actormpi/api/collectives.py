"""The collective half of `Comm`.

All ranks of a communicator must start the same collectives in the same order. They may
await them in any order. Each plain call and its `i` twin run the same code.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar

import cython
from cython.cimports.actormpi.api.handle import as_call, as_request
from cython.cimports.actormpi.base.ops import as_reduction
from cython.cimports.actormpi.services.collectives.collective import begin

from actormpi.actor.context import Context
from actormpi.api.messaging import Messaging
from actormpi.api.request import Call, Request
from actormpi.base.errors import ArgumentError, MPIError
from actormpi.base.operation import Operation
from actormpi.base.ops import SUM, Op, OpLike
from actormpi.base.settings import Settings
from actormpi.services.collectives.broadcast import bcast
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.context import CollectiveContext
from actormpi.services.collectives.exchange import allgather, alltoall, gather, scatter
from actormpi.services.collectives.flat import (
    allreduce,
    barrier,
    exscan,
    reduce,
    reduce_scatter,
    scan,
)
from actormpi.services.collectives.kinds import kind_of

if TYPE_CHECKING:
    from actormpi.api.session import Session

T = TypeVar("T")

ABSENT = cython.declare(object, object())  # The root or op of a collective that has none.


@cython.cclass
class _Algorithm:
    """A collective's kind, and the function that starts it."""

    kind: cython.int
    start: Any

    def __init__(self, start: Any) -> None:
        self.kind = kind_of(start.__name__)
        self.start = start


_BARRIER = cython.declare(_Algorithm, _Algorithm(barrier))
_BCAST = cython.declare(_Algorithm, _Algorithm(bcast))
_REDUCE = cython.declare(_Algorithm, _Algorithm(reduce))
_ALLREDUCE = cython.declare(_Algorithm, _Algorithm(allreduce))
_SCAN = cython.declare(_Algorithm, _Algorithm(scan))
_EXSCAN = cython.declare(_Algorithm, _Algorithm(exscan))
_REDUCE_SCATTER = cython.declare(_Algorithm, _Algorithm(reduce_scatter))
_GATHER = cython.declare(_Algorithm, _Algorithm(gather))
_ALLGATHER = cython.declare(_Algorithm, _Algorithm(allgather))
_SCATTER = cython.declare(_Algorithm, _Algorithm(scatter))
_ALLTOALL = cython.declare(_Algorithm, _Algorithm(alltoall))


class _Collectives(Messaging):
    _collective_context: Context
    _coll: CollectiveContext

    def __init__(
        self,
        session: Session,
        context_id: int,
        members: Sequence[int],
        rank: int,
        settings: Settings | None = None,
    ) -> None:
        super().__init__(session, context_id, members, rank)
        self._collective_context = Context(
            self._state, context_id + 1, members, rank, "collectives"
        )
        self._configure(self._actor.settings if settings is None else settings)

    def _configure(self, settings: Settings) -> None:
        """Use these settings for the collectives that start from now on."""
        before: CollectiveContext | None = self._coll
        self._coll = CollectiveContext(
            self._actor,
            self._collective_context,
            settings,
            self._services.collective_errors,
            self._services.process.layouts,
        )
        self._coll.allow_segment(before)

    def barrier(self) -> Call[None]:
        """Wait until every rank has called this."""
        return as_call(self._state, _start(self, _BARRIER, None, None, ABSENT, ABSENT), "barrier")

    def ibarrier(self) -> Request[None]:
        """Start `barrier`, and return its request."""
        return as_request(
            self._state, _start(self, _BARRIER, None, None, ABSENT, ABSENT), "ibarrier"
        )

    def bcast(self, data: Any, root: SupportsIndex = 0, *, out: Any = None) -> Call[Any]:
        """Return the root's `data` on every rank, in `out` if given.

        Only the root's `data` counts. Elsewhere pass `None`, or the same array as `out`.
        Without `out`, the root gets its own `data` back, uncopied.
        """
        return as_call(self._state, _start(self, _BCAST, data, out, root, ABSENT), "bcast")

    def ibcast(self, data: Any, root: SupportsIndex = 0, *, out: Any = None) -> Request[Any]:
        """Start `bcast`, and return its request."""
        return as_request(self._state, _start(self, _BCAST, data, out, root, ABSENT), "ibcast")

    def reduce(
        self, data: T, op: OpLike = SUM, root: SupportsIndex = 0, *, out: Any = None
    ) -> Call[T | None]:
        """Return x0 ∘ x1 ∘ ... on the root, in `out` if given, and `None` elsewhere."""
        return as_call(self._state, _start(self, _REDUCE, data, out, root, op), "reduce")

    def ireduce(
        self, data: T, op: OpLike = SUM, root: SupportsIndex = 0, *, out: Any = None
    ) -> Request[T | None]:
        """Start `reduce`, and return its request."""
        return as_request(self._state, _start(self, _REDUCE, data, out, root, op), "ireduce")

    def allreduce(self, data: T, op: OpLike = SUM, *, out: Any = None) -> Call[T]:
        """Return x0 ∘ x1 ∘ ... on every rank, bit for bit the same. `out` may be `data`.

        `data` is an array, a number, or dicts, lists and tuples of them. Under your own
        operation it is any picklable value.
        """
        return as_call(self._state, _start(self, _ALLREDUCE, data, out, ABSENT, op), "allreduce")

    def iallreduce(self, data: T, op: OpLike = SUM, *, out: Any = None) -> Request[T]:
        """Start `allreduce`, and return its request."""
        return as_request(
            self._state, _start(self, _ALLREDUCE, data, out, ABSENT, op), "iallreduce"
        )

    def scan(self, data: T, op: OpLike = SUM, *, out: Any = None) -> Call[T]:
        """Return the reduction over the ranks up to and including this one."""
        return as_call(self._state, _start(self, _SCAN, data, out, ABSENT, op), "scan")

    def iscan(self, data: T, op: OpLike = SUM, *, out: Any = None) -> Request[T]:
        """Start `scan`, and return its request."""
        return as_request(self._state, _start(self, _SCAN, data, out, ABSENT, op), "iscan")

    def exscan(self, data: T, op: OpLike = SUM, *, out: Any = None) -> Call[T | None]:
        """Return the reduction over the ranks below this one, and `None` on rank 0."""
        return as_call(self._state, _start(self, _EXSCAN, data, out, ABSENT, op), "exscan")

    def iexscan(self, data: T, op: OpLike = SUM, *, out: Any = None) -> Request[T | None]:
        """Start `exscan`, and return its request."""
        return as_request(self._state, _start(self, _EXSCAN, data, out, ABSENT, op), "iexscan")

    def reduce_scatter(self, items: Any, op: OpLike = SUM, *, out: Any = None) -> Call[Any]:
        """Return the reduction of every rank's `items[self.rank]`."""
        return as_call(
            self._state, _start(self, _REDUCE_SCATTER, items, out, ABSENT, op), "reduce_scatter"
        )

    def ireduce_scatter(self, items: Any, op: OpLike = SUM, *, out: Any = None) -> Request[Any]:
        """Start `reduce_scatter`, and return its request."""
        return as_request(
            self._state, _start(self, _REDUCE_SCATTER, items, out, ABSENT, op), "ireduce_scatter"
        )

    def gather(self, data: T, root: SupportsIndex = 0, *, out: Any = None) -> Call[list[T] | None]:
        """Return every rank's `data` as a list on the root, and `None` elsewhere.

        `out` is as for `allgather`.
        """
        return as_call(self._state, _start(self, _GATHER, data, out, root, ABSENT), "gather")

    def igather(
        self, data: T, root: SupportsIndex = 0, *, out: Any = None
    ) -> Request[list[T] | None]:
        """Start `gather`, and return its request."""
        return as_request(self._state, _start(self, _GATHER, data, out, root, ABSENT), "igather")

    def allgather(self, data: T, *, out: Any = None) -> Call[list[T]]:
        """Return every rank's `data` as a list. Sizes may differ.

        `out` is a list of arrays, an array with one row for each rank, or a 1-D array that
        takes the pieces end to end. The list then holds views of it.
        """
        return as_call(
            self._state, _start(self, _ALLGATHER, data, out, ABSENT, ABSENT), "allgather"
        )

    def iallgather(self, data: T, *, out: Any = None) -> Request[list[T]]:
        """Start `allgather`, and return its request."""
        return as_request(
            self._state, _start(self, _ALLGATHER, data, out, ABSENT, ABSENT), "iallgather"
        )

    def scatter(self, items: Any, root: SupportsIndex = 0, *, out: Any = None) -> Call[Any]:
        """Return the root's `items[self.rank]`. Only the root's `items` counts."""
        return as_call(self._state, _start(self, _SCATTER, items, out, root, ABSENT), "scatter")

    def iscatter(self, items: Any, root: SupportsIndex = 0, *, out: Any = None) -> Request[Any]:
        """Start `scatter`, and return its request."""
        return as_request(self._state, _start(self, _SCATTER, items, out, root, ABSENT), "iscatter")

    def alltoall(self, items: Any, *, out: Any = None) -> Call[list[Any]]:
        """Send `items[r]` to each rank r, and return a list of what each sent to this one.

        `out` is as for `allgather`, and may be `items`.
        """
        return as_call(self._state, _start(self, _ALLTOALL, items, out, ABSENT, ABSENT), "alltoall")

    def ialltoall(self, items: Any, *, out: Any = None) -> Request[list[Any]]:
        """Start `alltoall`, and return its request."""
        return as_request(
            self._state, _start(self, _ALLTOALL, items, out, ABSENT, ABSENT), "ialltoall"
        )


@cython.cfunc
def _start(
    comm: _Collectives, algorithm: _Algorithm, data: Any, out: Any, root: Any, op: Any
) -> Operation:
    """A bad root or op is bad on every rank, so it is refused before a tag is spent."""
    comm._state.engine.prepare_send()
    rank: cython.long = -1
    if root is not ABSENT:
        try:
            rank = comm._rank_of(root, "root", False)
            if rank < 0:
                raise ArgumentError("root is PROC_NULL. Pass a rank of this communicator.")
        except MPIError as error:
            error.error_class = "ERR_ROOT"
            raise
    reduction: Op | None = None if op is ABSENT else as_reduction(op)
    comm._state.lock.acquire()
    try:
        comm._check_usable()
        collective: Collective = begin(
            comm._coll, algorithm.kind, algorithm.start, data, out, rank, reduction
        )
        if collective.sends and not collective.finished:
            comm._progress_if_blocked(collective.sends[0])
        return collective
    finally:
        comm._state.lock.release()
