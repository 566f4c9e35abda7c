"""`MPI.Comm` and `MPI.Intracomm`: how a communicator is made, described, freed and repaired."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from actormpi import api
from actormpi.api.comm import new_comm
from actormpi.api.handle import keep
from actormpi.base.status import TAG_UB
from actormpi.compat import constants, errors, specs
from actormpi.compat.attributes import Attributed, Errhandler, Handling, handled
from actormpi.compat.buffering import Buffering
from actormpi.compat.constants import COMM_TYPE_SHARED, CONGRUENT, IDENT, UNDEFINED
from actormpi.compat.errors import NO_INTERCOMMS, NO_SPAWN, unavailable
from actormpi.compat.group import Group, group_of
from actormpi.compat.info import INFO_NULL, Info, hints
from actormpi.compat.messaging import CommState
from actormpi.compat.objects import predefine, wrap
from actormpi.compat.persistent import PersistentCollectives
from actormpi.compat.request import Request, as_request, pending
from actormpi.services.communicators.construct import compact

if TYPE_CHECKING:
    from actormpi.compat.topology import Cartcomm, Distgraphcomm, Graphcomm

C = TypeVar("C", bound="Comm")
Ranks = Sequence[int]
_NO_PARTITIONS = "actormpi has no partitioned messages. Use Send_init for each part"
_GROUP_CONTEXTS = 1 << 39  # Among those that are numbered without talking: one for each session.


class Comm(PersistentCollectives, Attributed, Handling, Buffering):
    """A group of ranks, and a space in which their messages match."""

    _topologies: tuple[int, ...] | None = None  # Those that a communicator of this class can have.

    def __new__(cls, comm: Comm | None = None) -> Self:
        made = super().__new__(cls, comm)  # type: ignore[call-arg]
        if made and cls._topologies is not None and Comm.Get_topology(made) not in cls._topologies:
            raise TypeError(f"this communicator has not the topology of a {cls.__name__}.")
        return made

    probe, iprobe = PersistentCollectives.Probe, PersistentCollectives.Iprobe
    mprobe, improbe = PersistentCollectives.Mprobe, PersistentCollectives.Improbe

    def Get_group(self) -> Group:
        return group_of(Group, self.actormpi.group, self.actormpi.session)

    def Compare(self, comm: Comm) -> int:
        likeness = self.Get_group().Compare(comm.Get_group())
        return CONGRUENT if likeness == IDENT and self != comm else likeness

    def Is_inter(self) -> bool:
        return not self._live()

    def Is_intra(self) -> bool:
        return not self.Is_inter()

    def Get_topology(self) -> int:
        if isinstance(self.actormpi, api.CartComm):
            return constants.CART
        return self._state.topology.kind if self._state.topology else UNDEFINED

    def Get_info(self) -> Info:
        return Info.Create(self.actormpi.get_info())

    @handled
    def Set_info(self, info: Info) -> None:
        if settings := self._settings(info):
            self.actormpi.set_info(settings).wait()

    group, info = property(Get_group), property(Get_info, Set_info)
    is_inter, is_intra, topology = property(Is_inter), property(Is_intra), property(Get_topology)
    is_topo = property(lambda self: self.Get_topology() != UNDEFINED)

    # Making and freeing.

    @handled
    def Dup(self, info: Info | None = None) -> Self:
        return self._twin(self.actormpi.dup(self._settings(info)).wait())

    @handled
    def Idup(self, info: Info | None = None) -> tuple[Self, Request]:
        started = self.actormpi.idup(self._settings(info))
        return _when_made(self._twin(None), started)

    def Clone(self) -> Self:
        return Comm.Dup(self)

    Dup_with_info, Idup_with_info = Dup, Idup

    @handled
    def Create(self, group: Group) -> Intracomm:
        return self._child(Intracomm, self.actormpi.create(group._ranks()).wait())

    @handled
    def Split(self, color: int = 0, key: int = 0) -> Intracomm:
        native = self.actormpi.split(None if color == UNDEFINED else color, key).wait()
        return self._child(Intracomm, native)

    @handled
    def Split_type(self, split_type: int, key: int = 0, info: Info = INFO_NULL) -> Intracomm:
        """Split by host. No other resource is known, so a split by one gives `COMM_NULL`."""
        guided = split_type in (constants.COMM_TYPE_HW_GUIDED, constants.COMM_TYPE_RESOURCE_GUIDED)
        shared = split_type == COMM_TYPE_SHARED or (
            guided and info.get("mpi_hw_resource_type") == "mpi_shared_memory"
        )
        native = self.actormpi
        host = native._actor.node.placement.hosts[native._actor.rank]
        return self._child(Intracomm, native.split(host if shared else None, key).wait())

    @handled
    def Free(self) -> None:
        native = self._live_own().native
        self._delete_attributes()
        if native is not None and not native._state.closed:  # A finalizer may come after the exit.
            native.free().wait()
        self._state = None

    Disconnect = Free

    def Abort(self, errorcode: int = 0) -> NoReturn:
        native: api.Comm = self.actormpi
        native.abort(errorcode)

    @classmethod
    def Get_parent(cls) -> Intercomm:
        return Intercomm()

    Join = unavailable("Join", NO_INTERCOMMS)
    Psend_init = unavailable("Psend_init", _NO_PARTITIONS)
    Precv_init = unavailable("Precv_init", _NO_PARTITIONS)

    # Failures.

    @handled
    def Revoke(self) -> None:
        self.actormpi.revoke()

    def Is_revoked(self) -> bool:
        return bool(self.actormpi._context.revoked)

    def Get_failed(self) -> Group:
        return group_of(
            Group, self.actormpi.group.incl(self.actormpi.failed), self.actormpi.session
        )

    def Ack_failed(self, num_to_ack: int | None = None) -> int:
        state, failed = self._live(), len(self.actormpi.failed)
        wanted = failed if num_to_ack is None else min(num_to_ack, failed)
        state.acknowledged = max(state.acknowledged, wanted)
        return int(state.acknowledged)

    @handled
    def Agree(self, flag: int) -> int:
        return int(self.actormpi.agree(flag).wait())

    @handled
    def Iagree(self, flag: Any) -> Request:
        span = specs.parse(flag, True)
        if span.nbytes != 4 or span.typemap.code != "i":
            raise ValueError("flag must be a buffer of one C int.")
        cell = span.elements(span.typemap.dtype)
        return as_request(pending(keep(self.actormpi.agree(cell[0])), cell.fill))

    @handled
    def Shrink(self) -> Intracomm:
        return self._child(Intracomm, self.actormpi.shrink().wait())

    @handled
    def Ishrink(self) -> tuple[Intracomm, Request]:
        return _when_made(self._adopt(Intracomm, None), keep(self.actormpi.shrink()))

    def _settings(self, info: Info | None) -> dict[str, str] | None:
        return (hints(info, self.actormpi.get_info()) or None) if info else None

    def _adopt(self, kind: type[C], native: Any) -> C:
        state = CommState()
        state.native, state.errhandler = native, self._state.errhandler
        return wrap(kind, state)

    def _child(self, kind: type[C], native: Any) -> C:
        return kind() if native is None else self._adopt(kind, native)

    def _twin(self, native: Any) -> Self:
        twin = self._adopt(type(self), native)
        twin._state.topology, twin._state.attributes = self._state.topology, self._copy_attributes()
        return twin

    def _buffer_owner(self) -> Any:
        return self.actormpi

    def _predefined_attributes(self) -> dict[int, Any]:
        return {
            constants.TAG_UB: TAG_UB,
            constants.IO: constants.ANY_SOURCE,
            constants.WTIME_IS_GLOBAL: False,
            constants.UNIVERSE_SIZE: self.actormpi.session.world.size,
            constants.APPNUM: 0,
            constants.LASTUSEDCODE: errors.last_used_code(),
        }


class Intracomm(Comm):
    """A communicator within one group, as all here are."""

    @handled
    def Create_group(self, group: Group, tag: int = 0) -> Intracomm:
        """As `Create`, but only the members of `group` call it."""
        return self._child(Intracomm, _among(group, f"{self.actormpi._context.context_id} {tag}"))

    @classmethod
    @handled
    def Create_from_group(
        cls,
        group: Group,
        stringtag: str = "org.mpi4py",
        info: Info = INFO_NULL,
        errhandler: Errhandler | None = None,
    ) -> Self:
        state = CommState()
        state.native, state.errhandler = _among(group, stringtag), errhandler and errhandler._state
        return wrap(cls, None if state.native is None else state)

    def Create_cart(
        self, dims: Ranks, periods: Sequence[bool] | bool | None = None, reorder: bool = False
    ) -> Cartcomm:
        return _topology().create_cart(self, dims, periods)  # type: ignore[no-any-return]

    def Create_graph(self, index: Ranks, edges: Ranks, reorder: bool = False) -> Graphcomm:
        return _topology().create_graph(self, index, edges)  # type: ignore[no-any-return]

    def Create_dist_graph_adjacent(
        self,
        sources: Ranks | None,
        destinations: Ranks | None,
        sourceweights: Ranks | int | None = None,
        destweights: Ranks | int | None = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Distgraphcomm:
        ends = sources, destinations, sourceweights, destweights
        return _topology().create_adjacent(self, *ends)  # type: ignore[no-any-return]

    def Create_dist_graph(
        self,
        sources: Ranks,
        degrees: Ranks,
        destinations: Ranks,
        weights: Ranks | int | None = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Distgraphcomm:
        edges = sources, degrees, destinations, weights
        return _topology().create_distributed(self, *edges)  # type: ignore[no-any-return]

    def Cart_map(self, dims: Ranks, periods: Iterable[bool] | bool | None = None) -> int:
        return self.Get_rank() if self.Get_rank() < math.prod(dims) else UNDEFINED

    def Graph_map(self, index: Ranks, edges: Ranks) -> int:
        return self.Cart_map([len(_topology().node_ends(index, edges))])

    Create_intercomm = unavailable("Create_intercomm", NO_INTERCOMMS)
    Accept, Connect = unavailable("Accept", NO_SPAWN), unavailable("Connect", NO_SPAWN)
    Spawn, Spawn_multiple = unavailable("Spawn", NO_SPAWN), unavailable("Spawn_multiple", NO_SPAWN)


class Intercomm(Comm):
    """Only a null one exists, such as `Comm.Get_parent()` returns."""

    _topologies = ()

    def Get_remote_size(self) -> NoReturn:
        self._live()
        errors.refuse("a remote group", NO_INTERCOMMS)

    def Merge(self, high: bool = False) -> NoReturn:
        self.Get_remote_size()

    Get_remote_group = Get_remote_size
    remote_size = remote_group = property(Get_remote_size)
    Create_from_groups = unavailable("Create_from_groups", NO_INTERCOMMS)


def _topology() -> Any:
    from actormpi.compat import topology  # Its classes derive from those here.

    return topology


def _when_made(comm: C, started: Any) -> tuple[C, Request]:
    state = comm._state
    return comm, as_request(pending(started, lambda native: setattr(state, "native", native)))


def _among(group: Group, label: str) -> Any:
    """Return a native communicator of a group, whose first rank tells the others its context."""
    if (rank := group.Get_rank()) == UNDEFINED:
        return None
    ranks, session = group._state.ranks, group._state.session
    world, lock = session.world, session._state.lock
    tag = zlib.crc32(repr((label, list(ranks))).encode()) & TAG_UB
    with lock:
        if not hasattr(session, "_group_leaders"):
            context_id = _GROUP_CONTEXTS + 2 * session._state.index
            session._group_leaders = new_comm(
                api.Comm, session, context_id, range(world.size), world.rank
            )
        context_id = session._actor.new_context_id()
    if rank:
        context_id = session._group_leaders.recv(ranks[0], tag=tag).wait()
    else:
        api.waitall([session._group_leaders.isend(context_id, to, tag) for to in ranks[1:]]).wait()
    with lock:
        return new_comm(api.Comm, session, context_id, compact(list(ranks)), rank)


COMM_NULL = predefine(Comm, "COMM_NULL", None)
COMM_SELF = predefine(Intracomm, "COMM_SELF", CommState())
COMM_WORLD = predefine(Intracomm, "COMM_WORLD", CommState())
COMM_SELF.name, COMM_WORLD.name = "MPI_COMM_SELF", "MPI_COMM_WORLD"
