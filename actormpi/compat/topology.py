"""Communicators with a grid or a graph, and their neighbour collectives. No rank is reordered."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from actormpi import api
from actormpi.base.errors import MPIError
from actormpi.compat import pickling, specs
from actormpi.compat.attributes import handled
from actormpi.compat.collectives import pack_each
from actormpi.compat.comm import Intracomm
from actormpi.compat.constants import CART, DIST_GRAPH, GRAPH, UNWEIGHTED, WEIGHTS_EMPTY
from actormpi.compat.error_classes import ERR_RANK, ERR_TOPOLOGY
from actormpi.compat.errors import failure, translate
from actormpi.compat.info import INFO_NULL, Info
from actormpi.compat.request import Prequest, Request


class Graph(NamedTuple):
    kind: int
    neighbors: list[list[int]]  # Those of every rank, unless the graph is distributed.
    weights: tuple[list[int], list[int]] | None = None


def _neighbor_calls(name: str, parts: Any) -> tuple[Any, Any, Any]:
    """Return a collective's three methods. `parts` reads a buffer's unequal parts."""
    same, call = name.startswith("allgather"), f"Neighbor_{name}"

    def start(self: Topocomm, sendbuf: Any, recvbuf: Any) -> Request:
        return self._neighbors(call, same, parts, sendbuf, recvbuf)

    def blocking(self: Topocomm, sendbuf: Any, recvbuf: Any) -> None:
        self._neighbors(call, same, parts, sendbuf, recvbuf).Wait()

    def init(self: Topocomm, sendbuf: Any, recvbuf: Any, info: Info = INFO_NULL) -> Prequest:
        return self._repeat(f"Ineighbor_{name}", sendbuf, recvbuf)

    return blocking, start, init


class Topocomm(Intracomm):
    _topologies: tuple[int, ...] = (CART, GRAPH, DIST_GRAPH)

    Neighbor_allgather, Ineighbor_allgather, Neighbor_allgather_init = _neighbor_calls(
        "allgather", None
    )
    Neighbor_allgatherv, Ineighbor_allgatherv, Neighbor_allgatherv_init = _neighbor_calls(
        "allgatherv", specs.parse_vector
    )
    Neighbor_alltoall, Ineighbor_alltoall, Neighbor_alltoall_init = _neighbor_calls(
        "alltoall", None
    )
    Neighbor_alltoallv, Ineighbor_alltoallv, Neighbor_alltoallv_init = _neighbor_calls(
        "alltoallv", specs.parse_vector
    )
    Neighbor_alltoallw, Ineighbor_alltoallw, Neighbor_alltoallw_init = _neighbor_calls(
        "alltoallw", specs.parse_general
    )

    @handled
    def neighbor_allgather(self, sendobj: Any) -> list[Any]:
        bodies = self._neighborhood().neighbor_allgather(pickling.pack(sendobj, True)).wait()
        return list(map(pickling.unpack, bodies))

    @handled
    def neighbor_alltoall(self, sendobj: Iterable[Any]) -> list[Any]:
        bodies = self._neighborhood().neighbor_alltoall(pack_each(sendobj, self.outdegree)).wait()
        return list(map(pickling.unpack, bodies))

    inedges = property(lambda self: list(self._neighborhood().sources))
    outedges = property(lambda self: list(self._neighborhood().destinations))
    inoutedges = property(lambda self: (self.inedges, self.outedges))
    indegree = property(lambda self: len(self.inedges))
    outdegree = property(lambda self: len(self.outedges))
    degrees = property(lambda self: (self.indegree, self.outdegree))

    def _neighborhood(self) -> Any:
        if not hasattr(self.actormpi, "sources"):
            raise failure(ERR_TOPOLOGY, "this communicator has no topology.")
        return self.actormpi


class Cartcomm(Topocomm):
    _topologies = (CART,)

    dims = property(lambda self: list(self.actormpi.dims))
    periods = property(lambda self: list(map(int, self.actormpi.periods)))
    coords = property(lambda self: list(self.actormpi.coords))

    def Get_dim(self) -> int:
        return len(self.actormpi.dims)

    def Get_topo(self) -> tuple[list[int], list[int], list[int]]:
        return self.dims, self.periods, self.coords

    dim, ndim, topo = property(Get_dim), property(Get_dim), property(Get_topo)

    @handled
    def Get_cart_rank(self, coords: Sequence[int]) -> int:
        return int(self.actormpi.rank_of(coords))

    @handled
    def Get_coords(self, rank: int) -> list[int]:
        return list(self.actormpi.coords_of(rank))

    @handled
    def Shift(self, direction: int, disp: int) -> tuple[int, int]:
        source, dest = self.actormpi.shift(direction, disp)
        return source, dest

    @handled
    def Sub(self, remain_dims: Sequence[bool]) -> Cartcomm:
        return self._child(Cartcomm, self.actormpi.sub(_flags(remain_dims, self.dims)).wait())


class Graphcomm(Topocomm):
    _topologies = (GRAPH,)

    def Get_topo(self) -> tuple[list[int], list[int]]:
        index: list[int] = []
        edges: list[int] = []
        for neighbors in self._live().topology.neighbors:
            edges += neighbors
            index.append(len(edges))
        return index, edges

    def Get_dims(self) -> tuple[int, int]:
        return len(self.index), len(self.edges)

    def Get_neighbors(self, rank: int) -> list[int]:
        if not 0 <= rank < self.Get_size():
            raise failure(ERR_RANK, f"this graph has no rank {rank}.")
        return list(self._state.topology.neighbors[rank])

    def Get_neighbors_count(self, rank: int) -> int:
        return len(self.Get_neighbors(rank))

    topo, dims = property(Get_topo), property(Get_dims)
    index, edges = property(lambda self: self.topo[0]), property(lambda self: self.topo[1])
    nnodes, nedges = property(lambda self: self.dims[0]), property(lambda self: self.dims[1])
    neighbors = property(lambda self: self.Get_neighbors(self.rank))
    nneighbors = property(lambda self: len(self.neighbors))


class Distgraphcomm(Topocomm):
    _topologies = (DIST_GRAPH,)

    def Get_dist_neighbors_count(self) -> tuple[int, int, bool]:
        return self.indegree, self.outdegree, self._state.topology.weights is not None

    def Get_dist_neighbors(self) -> tuple[list[int], list[int], Any]:
        return self.inedges, self.outedges, specs.snapshot(self._state.topology.weights)


def Compute_dims(nnodes: int, dims: int | Sequence[int]) -> list[int]:
    try:
        return list(api.dims_create(nnodes, dims))
    except MPIError as error:
        raise translate(error) from None


@handled
def create_cart(comm: Intracomm, dims: Sequence[int], periods: Any) -> Cartcomm:
    dims = list(dims) if isinstance(dims, Iterable) else [dims]
    periods = periods if isinstance(periods, Iterable) else [periods] * len(dims)
    return comm._child(Cartcomm, comm.actormpi.cart(dims, _flags(periods, dims)).wait())


def node_ends(index: Sequence[int], edges: Sequence[int]) -> list[int]:
    """Return where each node's edges end. `index` may have a 0 before those."""
    ends = _integers(index)
    return ends[1:] if len(ends) > 1 and ends[0] == 0 and ends[-1] == len(edges) else ends


@handled
def create_graph(comm: Intracomm, index: Sequence[int], edges: Sequence[int]) -> Graphcomm:
    targets = _integers(edges)
    nodes = [targets[start:stop] for start, stop in pairwise([0, *node_ends(index, edges)])]
    if len(nodes) > comm.size:
        raise failure(ERR_TOPOLOGY, f"a graph of {len(nodes)} nodes needs as many ranks.")
    rank = comm.rank
    if (members := comm.actormpi.split(0 if rank < len(nodes) else None).wait()) is None:
        return Graphcomm()
    sources = [node for node, theirs in enumerate(nodes) for end in theirs if end == rank]
    symmetric = sorted(nodes[rank]) == sources
    native = members.graph(nodes[rank] if symmetric else sources, nodes[rank]).wait()
    members.free().wait()
    made = comm._child(Graphcomm, native)
    made._state.topology = Graph(GRAPH, nodes)
    return made


@handled
def create_adjacent(
    comm: Intracomm, sources: Any, destinations: Any, *weights: Any
) -> Distgraphcomm:
    ends = [_integers(() if ranks is None else ranks) for ranks in (sources, destinations)]
    into, out = (_weights(given, len(ranks)) for given, ranks in zip(weights, ends, strict=True))
    made = comm._child(Distgraphcomm, comm.actormpi.graph(*ends).wait())
    weighted = into is not None or out is not None
    made._state.topology = Graph(DIST_GRAPH, [], (into or [], out or []) if weighted else None)
    return made


@handled
def create_distributed(
    comm: Intracomm, sources: Any, degrees: Any, destinations: Any, weights: Any
) -> Distgraphcomm:
    """Tell both ends of each edge of it, and go on as if they had listed it themselves."""
    starts = [rank for rank, n in zip(_integers(sources), degrees, strict=True) for _ in range(n)]
    listed = _weights(weights, len(starts))
    told: list[list[Any]] = [[] for _ in range(comm.size)]
    for edge in zip(starts, _integers(destinations), listed or [1] * len(starts), strict=True):
        if not 0 <= min(edge[:2]) <= max(edge[:2]) < comm.size:
            raise failure(ERR_RANK, f"the edge {edge[:2]} leaves the {comm.size} ranks.")
        for rank in set(edge[:2]):
            told[rank].append(edge)
    edges = [edge for some in comm.actormpi.alltoall(told).wait() for edge in some]
    into, out = ([edge for edge in edges if edge[end] == comm.rank] for end in (1, 0))
    both = [None if listed is None else [edge[2] for edge in side] for side in (into, out)]
    return create_adjacent(comm, [edge[0] for edge in into], [edge[1] for edge in out], *both)


def _integers(values: Iterable[Any]) -> list[int]:
    return list(map(operator.index, values))


def _flags(values: Iterable[Any], dims: Sequence[int]) -> list[bool]:
    if len(flags := list(map(bool, values))) != len(dims):
        raise ValueError(f"{len(dims)} flags are needed, one for each axis, not {len(flags)}.")
    return flags


def _weights(given: Any, count: int) -> list[int] | None:
    if given is None or given is UNWEIGHTED:
        return None
    if len(weights := [] if given is WEIGHTS_EMPTY else _integers(given)) != count:
        raise ValueError(f"{count} weights are needed, one for each edge, not {len(weights)}.")
    return weights
