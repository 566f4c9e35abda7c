"""The persistent collectives of `MPI.Comm`. Each round is the nonblocking call, made anew."""

from __future__ import annotations

from functools import partial
from typing import Any
from typing import SupportsIndex as Index

from actormpi.compat.collectives import Collectives
from actormpi.compat.info import INFO_NULL, Info
from actormpi.compat.op import SUM
from actormpi.compat.request import Prequest, persistent
from actormpi.compat.specs import snapshot


class PersistentCollectives(Collectives):
    def Barrier_init(self, info: Info = INFO_NULL) -> Prequest:
        return self._repeat("Ibarrier")

    def Bcast_init(self, buf: Any, root: Index = 0, info: Info = INFO_NULL) -> Prequest:
        return self._repeat("Ibcast", buf, root)

    def Gather_init(
        self, sendbuf: Any, recvbuf: Any, root: Index = 0, info: Info = INFO_NULL
    ) -> Prequest:
        return self._repeat("Igather", sendbuf, recvbuf, root)

    def Gatherv_init(
        self, sendbuf: Any, recvbuf: Any, root: Index = 0, info: Info = INFO_NULL
    ) -> Prequest:
        return self._repeat("Igatherv", sendbuf, recvbuf, root)

    def Scatter_init(
        self, sendbuf: Any, recvbuf: Any, root: Index = 0, info: Info = INFO_NULL
    ) -> Prequest:
        return self._repeat("Iscatter", sendbuf, recvbuf, root)

    def Scatterv_init(
        self, sendbuf: Any, recvbuf: Any, root: Index = 0, info: Info = INFO_NULL
    ) -> Prequest:
        return self._repeat("Iscatterv", sendbuf, recvbuf, root)

    def Allgather_init(self, sendbuf: Any, recvbuf: Any, info: Info = INFO_NULL) -> Prequest:
        return self._repeat("Iallgather", sendbuf, recvbuf)

    def Allgatherv_init(self, sendbuf: Any, recvbuf: Any, info: Info = INFO_NULL) -> Prequest:
        return self._repeat("Iallgatherv", sendbuf, recvbuf)

    def Alltoall_init(self, sendbuf: Any, recvbuf: Any, info: Info = INFO_NULL) -> Prequest:
        return self._repeat("Ialltoall", sendbuf, recvbuf)

    def Alltoallv_init(self, sendbuf: Any, recvbuf: Any, info: Info = INFO_NULL) -> Prequest:
        return self._repeat("Ialltoallv", sendbuf, recvbuf)

    def Alltoallw_init(self, sendbuf: Any, recvbuf: Any, info: Info = INFO_NULL) -> Prequest:
        return self._repeat("Ialltoallw", sendbuf, recvbuf)

    def Reduce_init(
        self, sendbuf: Any, recvbuf: Any, op: Any = SUM, root: Index = 0, info: Info = INFO_NULL
    ) -> Prequest:
        return self._repeat("Ireduce", sendbuf, recvbuf, op, root)

    def Allreduce_init(
        self, sendbuf: Any, recvbuf: Any, op: Any = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        return self._repeat("Iallreduce", sendbuf, recvbuf, op)

    def Scan_init(
        self, sendbuf: Any, recvbuf: Any, op: Any = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        return self._repeat("Iscan", sendbuf, recvbuf, op)

    def Exscan_init(
        self, sendbuf: Any, recvbuf: Any, op: Any = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        return self._repeat("Iexscan", sendbuf, recvbuf, op)

    def Reduce_scatter_block_init(
        self, sendbuf: Any, recvbuf: Any, op: Any = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        return self._repeat("Ireduce_scatter_block", sendbuf, recvbuf, op)

    def Reduce_scatter_init(
        self,
        sendbuf: Any,
        recvbuf: Any,
        recvcounts: Any = None,
        op: Any = SUM,
        info: Info = INFO_NULL,
    ) -> Prequest:
        return self._repeat("Ireduce_scatter", sendbuf, recvbuf, recvcounts, op)

    def _repeat(self, call: str, *arguments: Any) -> Prequest:
        self._live()
        request: Prequest = persistent(partial(getattr(self, call), *snapshot(arguments)))
        return request
