"""The communicator: how one is made, tuned, freed and repaired.

Each collective here has an algorithm, `(collective, comm, arguments)`, that checks the
arguments once the tag is taken. So a rank that passes bad ones leaves no other waiting.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self, SupportsIndex

import cython
from cython.cimports.actormpi.api.group import group_of, integer, members_of
from cython.cimports.actormpi.api.handle import as_call, as_request
from cython.cimports.actormpi.services.collectives.collective import begin
from numpy.typing import DTypeLike

import actormpi.api
from actormpi.actor.routine import Routine
from actormpi.api import window
from actormpi.api.collectives import Collectives
from actormpi.api.group import Group
from actormpi.api.request import Request
from actormpi.base.errors import ArgumentError, CollectiveMismatchError, MPIError
from actormpi.base.operation import Operation
from actormpi.base.settings import Settings
from actormpi.runtime import aborting
from actormpi.services.collectives.allreduce import barrier
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.kinds import kind_of
from actormpi.services.communicators import recovery
from actormpi.services.communicators.construct import divide, duplicate

if TYPE_CHECKING:
    from actormpi.api.topology import CartComm, GraphComm

Info = Mapping[str, object]
AnyGroup = Group  # Under this name, Cython leaves the check to `members_of`.
_DUP = kind_of("dup")


class Comm(Collectives):
    """A group of ranks, and a space in which their messages match."""

    @property
    def group(self) -> Group:
        """The ranks of this communicator."""
        return group_of(self._context.members)

    def dup(self, info: Info | None = None) -> Coroutine[Any, Any, Self]:
        """Return a communicator with the same ranks and topology, whose messages are its own.

        It has no buffer attached, and the default settings but for `info`.
        """
        return as_call(self._state, self._collective(_DUP, _dup, info), "dup")

    def idup(self, info: Info | None = None) -> Request[Self]:
        """Start `dup`, and return its request."""
        return as_request(self._state, self._collective(_DUP, _dup, info), "idup")

    def split(
        self, color: SupportsIndex | None, key: SupportsIndex = 0
    ) -> Coroutine[Any, Any, Comm | None]:
        """Return a communicator of the ranks with this `color`, ordered by `key`, then by rank.

        A `color` of `None` gives `None`.
        """
        return self._call("split", _split, (color, key))

    def split_shared(self) -> Coroutine[Any, Any, Comm]:
        """Return a communicator of the ranks that can share memory with this one."""
        return self._call("split_shared", _split_shared, None)

    def create(self, group: AnyGroup) -> Coroutine[Any, Any, Comm | None]:
        """Return a communicator of `group`, or `None` to ranks outside it.

        Every rank calls this. Ranks may pass different groups, if those do not overlap.
        """
        return self._call("create", _create, group)

    def cart(
        self, dims: Iterable[int], periods: Iterable[bool] | None = None
    ) -> Coroutine[Any, Any, CartComm | None]:
        """Return a communicator whose ranks form a grid. Ranks beyond the grid get `None`.

        `periods` says which axes wrap around: by default, none.
        """
        return self._call("cart", actormpi.api.topology.form_cart, (dims, periods))

    def graph(
        self, sources: Iterable[int], destinations: Iterable[int]
    ) -> Coroutine[Any, Any, GraphComm]:
        """Return a communicator in which this rank has these neighbours.

        Both ends of an edge must list it, equally often.
        """
        return self._call("graph", actormpi.api.topology.form_graph, (sources, destinations))

    def win_allocate(
        self, shape: int | Sequence[int], dtype: DTypeLike, info: Info | None = None
    ) -> Coroutine[Any, Any, window.Window]:
        """Return a window of zeros, which ranks on one host reach directly. Shapes may differ."""
        return window.allocate(self, shape, dtype, info)

    def win_create(
        self, array: Any, info: Info | None = None
    ) -> Coroutine[Any, Any, window.Window]:
        """Return a window on this array, which other ranks reach through this rank's actor."""
        return window.create(self, array, info)

    def free(self) -> Coroutine[Any, Any, None]:
        """Give up this communicator, and wait until its buffer, if any, has drained.

        Operations that are under way still finish. This does not wait for other ranks.
        """
        self._check_usable()
        if self is self.session.world:
            raise MPIError("the world communicator is freed when its session closes.", "ERR_COMM")
        self._freed = True
        self._context.free()
        self._collective_context.free()
        return as_call(self._state, self._level.retire(), "free")

    def get_info(self) -> dict[str, str]:
        """Return the settings of this communicator's collectives, defaults included."""
        return self._coll.settings.info()

    def set_info(self, info: Info) -> Coroutine[Any, Any, None]:
        """Change settings, for the collectives that start after this call.

        Every rank calls this with the same values. If it fails, nothing changes.
        """
        return self._call("set_info", _set_info, info)

    def abort(self, code: Any = 1) -> NoReturn:
        """End the whole job at once, with this exit code."""
        aborting.abort(self._services, code)

    @property
    def failed(self) -> tuple[int, ...]:
        """The ranks of this communicator that this rank knows to have died."""
        return recovery.failed(self._context)

    def revoke(self) -> None:
        """Make all operations here, present and future, raise `RevokedError` on every rank.

        One rank's call is enough, and it is not awaited. `agree`, `shrink` and `free` still work.
        """
        self._check_usable()
        self._services.process.revocations.revoke(self._context.context_id)

    def agree(self, flag: Any) -> Coroutine[Any, Any, int]:
        """Return the AND of all living ranks' flags: the same on each, whoever dies meanwhile.

        Flags are bools, or 64-bit integers that combine bit by bit. Afterwards `failed` holds
        every rank whose flag is missing.
        """
        self._check_usable()
        agreeing = recovery.agree(self._services.agreements, self._context, recovery.as_flag(flag))
        return as_call(self._state, Routine().start(self._state, agreeing), "agree")

    def shrink(self) -> Coroutine[Any, Any, Comm]:
        """Return a communicator of the living ranks, in their order. Each of them calls this.

        All get the same members. A rank that dies during the call may still be among them.
        """
        self._check_usable()
        shrinking = recovery.shrink(self._services.agreements, self._context, self._plain)
        return as_call(self._state, Routine().start(self._state, shrinking), "shrink")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: rank {self.rank} of {self.size}>"

    def _collective(
        self, kind: cython.int, algorithm: Callable[..., Any], arguments: Any
    ) -> Operation:
        self._check_usable()
        return begin(self._coll, kind, algorithm, self, arguments)

    def _call(self, name: str, algorithm: Callable[..., Any], arguments: Any) -> Request[Any]:
        return as_call(self._state, self._collective(kind_of(name), algorithm, arguments), name)

    def _plain(self, context_id: Any, members: Sequence[int], rank: Any) -> Any:
        return new_comm(Comm, self.session, context_id, members, rank)

    def _twin(self, context_id: Any, members: Sequence[int], rank: Any) -> Any:
        """Like `_plain`, but keep the topology."""
        return new_comm(type(self), self.session, context_id, members, rank)


def new_comm(kind: Any, session: Any, context_id: Any, members: Sequence[int], rank: Any) -> Any:
    """Return a communicator. A rank that got its own earlier may have revoked it already."""
    comm: Comm = kind(session, context_id, members, rank)
    revocations = comm._services.process.revocations
    if context_id in revocations.known:
        revocations.shut(comm._context)
        revocations.shut(comm._collective_context)
    return comm


def _dup(collective: Collective, comm: Comm, info: Any) -> Any:
    if info is None:
        return duplicate(collective, comm._twin)
    return duplicate(collective, partial(_tuned_twin, comm, comm._actor.settings.with_info(info)))


def _tuned_twin(comm: Comm, settings: Settings, *place: Any) -> Any:
    twin = comm._twin(*place)
    twin._configure(settings)
    return twin


def _split_shared(collective: Collective, comm: Comm, arguments: None) -> Any:
    if collective.coll.layout().one_host:
        return duplicate(collective, comm._plain)
    return divide(collective, comm._actor.node.hosts[comm._actor.rank], 0, comm._plain)


def _split(collective: Collective, comm: Comm, arguments: tuple[Any, Any]) -> Any:
    color = None if arguments[0] is None else integer(arguments[0], "color", "ERR_ARG")
    if color is not None and color < 0:
        raise ArgumentError(f"color is {color}. Pass 0 or more, or None to stay out.")
    return divide(collective, color, integer(arguments[1], "key", "ERR_ARG"), comm._plain)


def _create(collective: Collective, comm: Comm, group: Any) -> Any:
    members, rank = members_of(group), comm._actor.rank

    def build(context_id: Any, found: Sequence[int], position: Any) -> Any:
        if found != members:
            raise CollectiveMismatchError(
                f"only the world ranks {list(found)!r:.200} passed {group!r:.200}. All of its "
                "members must belong to this communicator, and pass the same group."
            )
        return comm._plain(context_id, found, position)

    if rank not in members:
        return divide(collective, None, 0, build)
    return divide(collective, hash(tuple(members)), members.index(rank), build)


def _set_info(collective: Collective, comm: Comm, info: Info) -> Any:
    before = comm._coll.settings
    after = before.with_info(info)
    comm._configure(after)
    collective.sign(comm._coll.seed)
    return _confirm(collective, comm, before, after)


async def _confirm(collective: Collective, comm: Comm, before: Settings, after: Settings) -> None:
    try:
        await barrier(collective, None, None)
    except BaseException:  # Another rank's failure closes this coroutine.
        if comm._coll.settings is after:
            comm._configure(before)
        raise
