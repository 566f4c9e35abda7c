"""`MPI.Win`: how a window is made, described and freed."""

from __future__ import annotations

import itertools
import operator
from typing import Any, Self

import numpy as np

from actormpi.base.arrays import array_at
from actormpi.base.errors import MPIError
from actormpi.compat import constants, specs
from actormpi.compat.attributes import Attributed, Handling, handled
from actormpi.compat.comm import COMM_SELF, Comm
from actormpi.compat.constants import PROC_NULL
from actormpi.compat.error_classes import ERR_DISP, ERR_RANK, ERR_RMA_FLAVOR, ERR_RMA_SHARED
from actormpi.compat.errors import failure
from actormpi.compat.group import Group
from actormpi.compat.info import INFO_NULL, Info, hints
from actormpi.compat.memory import buffer
from actormpi.compat.objects import predefine, wrap
from actormpi.compat.one_sided import DYNAMIC_BASE, OneSided, WinState
from actormpi.compat.specs import BOTTOM

CREATE = constants.WIN_FLAVOR_CREATE
_HINTS = ("accumulate_ordering", "accumulate_ops")
_ADDRESS_SPACE_BYTES = 1 << 56


class Win(OneSided, Attributed, Handling):
    """Memory on each rank of a communicator, which the other ranks read and write."""

    @classmethod
    @handled
    def Create(
        cls, memory: Any, disp_unit: int = 1, info: Info = INFO_NULL, comm: Comm = COMM_SELF
    ) -> Self:
        own = buffer() if memory is None or memory is BOTTOM else buffer.frombuffer(memory)
        array = specs.parse([own, "B"], True).packed()
        native = comm.actormpi.win_create(array, hints(info, _HINTS)).wait()
        return cls._of(native, CREATE, own, disp_unit, comm)

    @classmethod
    @handled
    def Allocate(
        cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Comm = COMM_SELF
    ) -> Self:
        native = comm.actormpi.win_allocate(size, np.uint8, hints(info, _HINTS)).wait()
        return cls._of(native, constants.WIN_FLAVOR_ALLOCATE, buffer(native.local), disp_unit, comm)

    @classmethod
    @handled
    def Allocate_shared(
        cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Comm = COMM_SELF
    ) -> Self:
        """Allocate parts that every rank can map, and that lie end to end."""
        native = comm.actormpi
        if len({native._actor.node.placement.hosts[rank] for rank in native.group}) > 1:
            raise failure(ERR_RMA_SHARED, "these ranks are on several hosts. See Split_type.")
        sizes = native.allgather(operator.index(size)).wait()
        if sum(map(bool, sizes)) < 2:
            made = cls.Allocate(size, disp_unit, info, comm)
        else:
            storage = native.win_allocate(0 if native.rank else sum(sizes), np.uint8).wait()
            parts = np.split(storage.shared_query(0), list(itertools.accumulate(sizes))[:-1])
            made = cls.Create(parts[native.rank], disp_unit, info, comm)
            made._state.storage, made._state.parts = storage, parts
        made._state.flavor = constants.WIN_FLAVOR_SHARED
        return made

    @classmethod
    @handled
    def Create_dynamic(cls, info: Info = INFO_NULL, comm: Comm = COMM_SELF) -> Self:
        """Return a window whose displacements are addresses. They are taken on trust."""
        everything = array_at(DYNAMIC_BASE, _ADDRESS_SPACE_BYTES, np.dtype(np.uint8), cls)
        native = comm.actormpi.win_create(everything, hints(info, _HINTS)).wait()
        made = cls._of(native, constants.WIN_FLAVOR_DYNAMIC, None, 1, comm)
        made._state.parts = {}
        return made

    def Attach(self, memory: Any) -> None:
        attached = buffer.frombuffer(memory)
        self._attached()[attached.address] = attached

    def Detach(self, memory: Any) -> None:
        self._attached().pop(buffer(memory).address, None)

    @handled
    def Free(self) -> None:
        state = self._live()
        self._delete_attributes()
        if not state.group._state.session._state.closed:  # A finalizer may come after the exit.
            for native in filter(None, (state.native, state.storage)):
                native.free().wait()
        self._state = None

    def Shared_query(self, rank: int) -> tuple[buffer, int]:
        """Return a rank's memory and `disp_unit`. It is empty if it cannot be mapped here."""
        units = self._live().units
        if rank == PROC_NULL:
            found = map(self.Shared_query, range(len(units) if self._state.flavor != CREATE else 1))
            return next((query for query in found if query[0].nbytes), (buffer(), units[0]))
        if not 0 <= rank < len(units):
            raise failure(ERR_RANK, f"this window has no rank {rank}.")
        if rank == self.group_rank:
            return self.tomemory(), units[rank]
        try:
            parts = self._state.parts if self._state.storage else None
            return buffer(parts[rank] if parts else self._state.native.shared_query(rank)), units[
                rank
            ]
        except MPIError:
            return buffer(), units[rank]

    def tomemory(self) -> buffer:
        memory = self._live().memory
        return buffer() if memory is None else buffer(memory)

    @handled
    def Sync(self) -> None:
        self._live().native.sync()

    def Get_group(self) -> Group:
        return Group(self._live().group)

    def Get_info(self) -> Info:
        return Info.Create(self._live().native.get_info())

    @handled
    def Set_info(self, info: Info) -> None:
        self._live().native.set_info(hints(info, _HINTS)).wait()

    group, info = property(Get_group), property(Get_info, Set_info)
    group_size = property(lambda self: self._live().native.size)
    group_rank = property(lambda self: self._live().native.rank)
    flavor = property(lambda self: self._live().flavor)
    model = property(lambda self: self.Get_attr(constants.WIN_MODEL))
    attrs = property(lambda self: tuple(self._predefined_attributes().values())[:3])

    def _predefined_attributes(self) -> dict[int, Any]:
        memory = self.tomemory()
        return {
            constants.WIN_BASE: memory.address,
            constants.WIN_SIZE: memory.nbytes,
            constants.WIN_DISP_UNIT: self._state.units[self.group_rank],
            constants.WIN_CREATE_FLAVOR: self.flavor,
            constants.WIN_MODEL: constants.WIN_UNIFIED,
        }

    def _attached(self) -> Any:
        if self.flavor != constants.WIN_FLAVOR_DYNAMIC:
            raise failure(ERR_RMA_FLAVOR, "only a window from Create_dynamic takes more memory.")
        return self._state.parts

    @classmethod
    def _of(cls, native: Any, flavor: int, memory: buffer | None, unit: int, comm: Comm) -> Self:
        state = WinState()
        state.native, state.flavor, state.memory, state.epochs = native, flavor, memory, {}
        state.units, state.group = comm.actormpi.allgather(operator.index(unit)).wait(), comm.group
        if min(state.units) < 1:
            native.free().wait()
            raise failure(ERR_DISP, f"disp_unit is {min(state.units)}, but must be positive.")
        return wrap(cls, state)


WIN_NULL = predefine(Win, "WIN_NULL", None)
