"""What the collectives of one communicator share: its context, settings and cached trees.

Its settings never change. New ones make a new `CollectiveContext` on the same context, so a
collective that is under way keeps the algorithm that it began with.

Invariant: the order in which a reduction folds does not depend on the number of cores. Only the
way in which the operands travel does.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.actormpi.services.collectives.records import MAX_RANKS

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context
from actormpi.base.settings import Settings
from actormpi.services.collectives import steps as listing
from actormpi.services.collectives.layout import Layout, Layouts, doubling
from actormpi.services.collectives.mismatch import History
from actormpi.services.collectives.shared import SharedSegment
from actormpi.services.collectives.trees import linear

if TYPE_CHECKING:
    from actormpi.services.collectives.faults import CollectiveErrors

# What a plan is for. Those from `DOUBLING` to `ALL_IN_ORDER` are an allreduce's.
BROADCAST, REDUCTION, IN_ORDER = range(3)
DOUBLING, RING, ALL_BY_TREE, ALL_AT_ONE, ALL_IN_ORDER, SCAN, EXSCAN, FAN_IN = range(3, 11)
ISEND, SEND, RECV_REDUCE = listing.ISEND, listing.SEND, listing.RECV_REDUCE

SEGMENT_BYTES = 512 << 10  # Large enough to be copied only once out of `alloc` memory.
BUSY_CALLS = 16  # A communicator gets its shared segment after so many collectives.
MIN_BLOCK_BYTES = 16 << 10  # Giving each rank a block to reduce pays only from this size on.


class Plan:
    """One rank's part in a collective: its place in a tree, and its steps for whole operands."""

    parent: cython.long
    children: list[int]
    above: list[int]  # The ranks that wait for this one in a reduction: its parent and the root.
    peers: list[int]  # The other leaders of an allreduce: its partners, or the whole ring.
    steps: list[int]
    yields: cython.bint  # This rank gets a result.
    cuts: cython.bint  # A broadcast sends a large value in segments.

    def __init__(self, parent: int, children: list[int]) -> None:
        self.parent = parent
        self.children = children
        self.peers = []
        self.yields = True


class CollectiveContext:
    actor: Actor
    context: Context
    settings: Settings
    layouts: Layouts
    errors: CollectiveErrors
    history: History  # Those of `errors`, which every call uses.
    early: dict[tuple[int, int], Any]
    seed: cython.size_t  # In every signature, because ranks must agree on the settings too.
    segment_size: cython.Py_ssize_t
    cuts: cython.bint  # Large values go through trees in segments.
    max_sends: cython.Py_ssize_t
    max_receives: cython.Py_ssize_t
    synchronous: cython.bint
    any_order: cython.bint
    ring_from: cython.Py_ssize_t  # The bytes from which an allreduce goes round a ring,
    ring_block: cython.Py_ssize_t  # in blocks of at most this size.
    halving_from: cython.Py_ssize_t  # The bytes from which, short of that, it halves the array.
    plans: dict[int, Plan]
    ranks: list[Any] | None
    known_layout: Layout | None
    one_host: cython.bint  # The layout's.
    may_be_flat: cython.bint
    segment: SharedSegment | None
    busy_tag: cython.long  # The call that opens the segment, or -1.

    def __init__(
        self,
        actor: Actor,
        context: Context,
        settings: Settings,
        errors: CollectiveErrors,
        layouts: Layouts,
    ) -> None:
        self.actor = actor
        self.layouts = layouts
        self.context = context
        self.settings = settings
        self.errors = errors
        self.history = errors.history
        self.early = errors.early
        self.seed = settings.digest
        size = SEGMENT_BYTES if settings.segment_size is None else settings.segment_size
        self.segment_size = self.ring_block = size or sys.maxsize
        if settings.segment_size is None and actor.node.placement.oversubscribed_hosts:
            self.segment_size *= 2  # Each segment costs a wait for a core.
        # Between two ranks nothing is forwarded, and the transport has a pipeline of its own.
        self.cuts = settings.segment_size is not None or context.size > 2
        self.max_sends = settings.max_send_requests
        self.max_receives = settings.max_recv_requests
        self.synchronous = settings.synchronous_send
        self.any_order = settings.reduce_order == "arrival"
        self.ring_from = 1 if settings.allreduce_algorithm == "bandwidth" else sys.maxsize
        self.halving_from = sys.maxsize
        if settings.allreduce_algorithm == "auto":
            self.ring_from = self.halving_from = MIN_BLOCK_BYTES * context.size
        self.plans = {}
        self.busy_tag = -1

    def allow_segment(self, before: CollectiveContext | None) -> None:
        """Let a communicator's small collectives be flat. It keeps the segment that it had."""
        settings = self.settings
        self.segment = None if before is None else before.segment
        self.busy_tag = BUSY_CALLS if 1 < self.context.size <= MAX_RANKS else -1
        self.may_be_flat = (
            self.context.size <= MAX_RANKS
            and settings.bcast_algorithm == settings.reduce_algorithm == "auto"
            and settings.allreduce_algorithm == "auto"
            and settings.segment_size is None
            and not self.synchronous
        )

    def is_flat(self) -> cython.bint:
        """Say whether a small value goes straight to each rank that needs it, and not by a tree."""
        return self.may_be_flat and (self.context.size == 2 or self.on_one_host())

    def free(self) -> None:
        self.context.free()
        self.errors.free(self.context)

    def share_plans(self, other: CollectiveContext) -> None:
        """Save making plans anew, if a context of the same members has the same settings."""
        if self.settings is other.settings:
            self.plans = other.plans

    def everyone(self) -> list[Any]:
        if self.ranks is None:
            self.ranks = list(range(self.context.size))
        return self.ranks

    def layout(self) -> Any:
        """Return where the ranks run. The actors of a process work that out once for all."""
        if self.known_layout is None:
            self.known_layout = self.layouts.of(self.context.members)
            self.one_host = self.known_layout.one_host
            if self.one_host and self.context.size > 2 and self.halving_from < sys.maxsize:
                # A ring's many steps are slow where ranks share cores, which must not decide.
                self.ring_from = SEGMENT_BYTES * self.context.size
        return self.known_layout

    def on_one_host(self) -> cython.bint:
        if self.known_layout is None:
            self.layout()
        return self.one_host

    def plan(self, purpose: cython.int, root: cython.long) -> Plan:
        key: cython.long = root * 16 + purpose
        plan: Plan | None = self.plans.get(key)
        if plan is None:
            plan = self.plans[key] = self._make_plan(purpose, root)
        return plan

    def _make_plan(self, purpose: cython.int, root: cython.long) -> Plan:
        rank, settings = self.context.rank, self.settings
        if purpose >= SCAN:
            plan: Plan = Plan(-1, [])
            if purpose == FAN_IN:
                plan.steps = listing.fan_in(rank, self.context.size)
            else:
                plan.steps = listing.scan(rank, self.context.size, purpose == EXSCAN)
            plan.yields = purpose != EXSCAN or rank > 0
            return plan
        shape = settings.bcast_algorithm if purpose == BROADCAST else settings.reduce_algorithm
        if purpose in (IN_ORDER, ALL_IN_ORDER):
            shape = "ordered"
        layout: Layout = self.layout()
        if purpose == DOUBLING and settings.allreduce_algorithm == "tree":
            purpose = ALL_BY_TREE
        top, leaders = layout.leaders() if purpose in (DOUBLING, RING) else (0, [])
        if purpose == ALL_AT_ONE:
            plan = Plan(*linear(rank, self.context.size, 0))
        else:
            plan = Plan(*layout.links(rank, root, shape, top, purpose == BROADCAST))
        plan.above = list({plan.parent, root} - {-1, rank})
        if plan.parent < 0 and purpose == DOUBLING:
            as_tree = layout.oversubscribed and settings.allreduce_algorithm == "auto"
            plan.parent, below, plan.peers = doubling(leaders, rank, as_tree)
            plan.children += below
        # Segments let one rank forward while another receives, which takes two cores.
        plan.cuts = settings.segment_size is not None or (self.cuts and not layout.oversubscribed)
        plan.steps = listing.up(plan.parent, plan.children)
        if purpose < DOUBLING:
            plan.yields = plan.parent < 0
        else:
            plan.steps += listing.across(plan.peers) + listing.down(plan.parent, plan.children)
        if plan.parent < 0 and purpose == RING:
            plan.peers = leaders
        return plan
