"""The collective part of `MPI.Comm`. Upper case moves buffers, and lower case objects."""

from __future__ import annotations

from typing import Any
from typing import SupportsIndex as Index

import cython
from cython.cimports.actormpi.compat.moves import (
    allgather,
    allgatherv,
    allreduce,
    alltoall,
    alltoallv,
    alltoallw,
    barrier,
    bcast,
    exscan,
    gather,
    gatherv,
    neighbor_allgather,
    neighbor_alltoall,
    reduce,
    reduce_scatter,
    scan,
    scatter,
    scatterv,
)
from cython.cimports.actormpi.compat.op import reduction_of
from cython.cimports.actormpi.compat.pickling import pack, unpack
from cython.cimports.actormpi.compat.request import as_request

from actormpi.api.handle import Handle
from actormpi.base.errors import MPIError
from actormpi.compat.messaging import Messaging
from actormpi.compat.op import SUM, Op, Reduction
from actormpi.compat.pickling import pickle
from actormpi.compat.request import Pending, Request

if not cython.compiled:  # `moves.pxd` declares it as a pointer to a C function.
    Starter = Any


class Collectives(Messaging):
    # Buffers.

    def Barrier(self) -> None:
        self._start("Barrier", barrier, None, None, None, None).complete(None)

    def Ibarrier(self) -> Request:
        return as_request(self._start("Ibarrier", barrier, None, None, None, None))

    def Bcast(self, buf: Any, root: Index = 0) -> None:
        self._start("Bcast", bcast, buf, None, None, root).complete(None)

    def Ibcast(self, buf: Any, root: Index = 0) -> Request:
        return as_request(self._start("Ibcast", bcast, buf, None, None, root))

    def Gather(self, sendbuf: Any, recvbuf: Any, root: Index = 0) -> None:
        self._start("Gather", gather, sendbuf, recvbuf, None, root).complete(None)

    def Igather(self, sendbuf: Any, recvbuf: Any, root: Index = 0) -> Request:
        return as_request(self._start("Igather", gather, sendbuf, recvbuf, None, root))

    def Gatherv(self, sendbuf: Any, recvbuf: Any, root: Index = 0) -> None:
        self._start("Gatherv", gatherv, sendbuf, recvbuf, None, root).complete(None)

    def Igatherv(self, sendbuf: Any, recvbuf: Any, root: Index = 0) -> Request:
        return as_request(self._start("Igatherv", gatherv, sendbuf, recvbuf, None, root))

    def Scatter(self, sendbuf: Any, recvbuf: Any, root: Index = 0) -> None:
        self._start("Scatter", scatter, sendbuf, recvbuf, None, root).complete(None)

    def Iscatter(self, sendbuf: Any, recvbuf: Any, root: Index = 0) -> Request:
        return as_request(self._start("Iscatter", scatter, sendbuf, recvbuf, None, root))

    def Scatterv(self, sendbuf: Any, recvbuf: Any, root: Index = 0) -> None:
        self._start("Scatterv", scatterv, sendbuf, recvbuf, None, root).complete(None)

    def Iscatterv(self, sendbuf: Any, recvbuf: Any, root: Index = 0) -> Request:
        return as_request(self._start("Iscatterv", scatterv, sendbuf, recvbuf, None, root))

    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:
        self._start("Allgather", allgather, sendbuf, recvbuf, None, None).complete(None)

    def Iallgather(self, sendbuf: Any, recvbuf: Any) -> Request:
        return as_request(self._start("Iallgather", allgather, sendbuf, recvbuf, None, None))

    def Allgatherv(self, sendbuf: Any, recvbuf: Any) -> None:
        self._start("Allgatherv", allgatherv, sendbuf, recvbuf, None, None).complete(None)

    def Iallgatherv(self, sendbuf: Any, recvbuf: Any) -> Request:
        return as_request(self._start("Iallgatherv", allgatherv, sendbuf, recvbuf, None, None))

    def Alltoall(self, sendbuf: Any, recvbuf: Any) -> None:
        self._start("Alltoall", alltoall, sendbuf, recvbuf, None, None).complete(None)

    def Ialltoall(self, sendbuf: Any, recvbuf: Any) -> Request:
        return as_request(self._start("Ialltoall", alltoall, sendbuf, recvbuf, None, None))

    def Alltoallv(self, sendbuf: Any, recvbuf: Any) -> None:
        self._start("Alltoallv", alltoallv, sendbuf, recvbuf, None, None).complete(None)

    def Ialltoallv(self, sendbuf: Any, recvbuf: Any) -> Request:
        return as_request(self._start("Ialltoallv", alltoallv, sendbuf, recvbuf, None, None))

    def Alltoallw(self, sendbuf: Any, recvbuf: Any) -> None:
        self._start("Alltoallw", alltoallw, sendbuf, recvbuf, None, None).complete(None)

    def Ialltoallw(self, sendbuf: Any, recvbuf: Any) -> Request:
        return as_request(self._start("Ialltoallw", alltoallw, sendbuf, recvbuf, None, None))

    def Reduce(self, sendbuf: Any, recvbuf: Any, op: Any = SUM, root: Index = 0) -> None:
        self._start("Reduce", reduce, sendbuf, recvbuf, op, root).complete(None)

    def Ireduce(self, sendbuf: Any, recvbuf: Any, op: Any = SUM, root: Index = 0) -> Request:
        return as_request(self._start("Ireduce", reduce, sendbuf, recvbuf, op, root))

    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> None:
        self._start("Allreduce", allreduce, sendbuf, recvbuf, op, None).complete(None)

    def Iallreduce(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> Request:
        return as_request(self._start("Iallreduce", allreduce, sendbuf, recvbuf, op, None))

    def Scan(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> None:
        self._start("Scan", scan, sendbuf, recvbuf, op, None).complete(None)

    def Iscan(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> Request:
        return as_request(self._start("Iscan", scan, sendbuf, recvbuf, op, None))

    def Exscan(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> None:
        self._start("Exscan", exscan, sendbuf, recvbuf, op, None).complete(None)

    def Iexscan(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> Request:
        return as_request(self._start("Iexscan", exscan, sendbuf, recvbuf, op, None))

    def Reduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> None:
        self._start("Reduce_scatter_block", reduce_scatter, sendbuf, recvbuf, op, ...).complete(
            None
        )

    def Ireduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> Request:
        return as_request(
            self._start("Ireduce_scatter_block", reduce_scatter, sendbuf, recvbuf, op, ...)
        )

    def Reduce_scatter(
        self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: Any = SUM
    ) -> None:
        self._start("Reduce_scatter", reduce_scatter, sendbuf, recvbuf, op, recvcounts).complete(
            None
        )

    def Ireduce_scatter(
        self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: Any = SUM
    ) -> Request:
        return as_request(
            self._start("Ireduce_scatter", reduce_scatter, sendbuf, recvbuf, op, recvcounts)
        )

    # Objects. Each rank gets copies, also of what it gave itself.

    def barrier(self) -> None:
        self._wait(_native(self).barrier, ())

    def bcast(self, obj: Any, root: Index = 0) -> Any:
        body = pack(obj, True) if root == self._native().rank else None
        body = self._wait(_native(self).bcast, (body, root))
        return unpack(body)

    def gather(self, sendobj: Any, root: Index = 0) -> Any:
        bodies = self._wait(_native(self).gather, (pack(sendobj, True), root))
        return None if bodies is None else [unpack(body) for body in bodies]

    def scatter(self, sendobj: Any, root: Index = 0) -> Any:
        size: cython.long = self._native().size
        bodies = pack_each(sendobj, size) if root == self._native().rank else None
        return unpack(self._wait(_native(self).scatter, (bodies, root)))

    def allgather(self, sendobj: Any) -> Any:
        return [
            unpack(body) for body in self._wait(_native(self).allgather, (pack(sendobj, True),))
        ]

    def alltoall(self, sendobj: Any) -> Any:
        bodies = pack_each(sendobj, self._native().size)
        return [unpack(body) for body in self._wait(_native(self).alltoall, (bodies,))]

    def reduce(self, sendobj: Any, op: Any = SUM, root: Index = 0) -> Any:
        return self._fold(_native(self).reduce, sendobj, op, (root,))

    def allreduce(self, sendobj: Any, op: Any = SUM) -> Any:
        return self._fold(_native(self).allreduce, sendobj, op, ())

    def scan(self, sendobj: Any, op: Any = SUM) -> Any:
        return self._fold(_native(self).scan, sendobj, op, ())

    def exscan(self, sendobj: Any, op: Any = SUM) -> Any:
        return self._fold(_native(self).exscan, sendobj, op, ())

    def _neighbors(self, call: Any, same: Any, parts: Any, send: Any, receive: Any) -> Request:
        """Start a neighbour collective, in which all get the `same` data or each its own."""
        if same:
            return as_request(self._start(call, neighbor_allgather, send, receive, None, parts))
        return as_request(self._start(call, neighbor_alltoall, send, receive, None, parts))

    def _start(
        self, call: str, starter: Starter, send: Any, receive: Any, op: Any, root: Any
    ) -> Pending:
        try:
            started: Pending = starter(self._native(), send, receive, op, root)
        except MPIError as error:
            raise self._failed(error) from None
        started.subject = self
        cython.cast(Handle, started.handle).call = call
        return started

    def _wait(self, start: Any, arguments: tuple[Any, ...]) -> Any:
        try:
            handle: Handle = start(*arguments)
            return handle.wait()
        except MPIError as error:
            raise self._failed(error) from None

    def _fold(self, start: Any, value: Any, op: Any, root: tuple[Any, ...]) -> Any:
        """Reduce objects. `op` may be any function of two, and may change its operands."""
        state: Reduction = reduction_of(op if isinstance(op, Op) else Op._of_function(op))
        if state.user is None and pickle._dumps is None:
            return self._wait(start, (value, state.on_objects, *root))
        return unpack(self._wait(start, (pack(value, False), state.on_pickles, *root)))


def pack_each(objects: Any, count: Any) -> Any:
    """Return the bodies of one object for each rank. None stands for None for each."""
    listed = [None] * count if objects is None else list(objects)
    if len(listed) != count:
        raise ValueError(f"{count} items are needed, one for each rank, not {len(listed)}.")
    return [pack(item, True) for item in listed]


@cython.cfunc
@cython.inline
def _native(comm: Collectives) -> Any:
    return comm._native()
