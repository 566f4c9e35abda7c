"""What the collectives of one communicator share: its context, settings and cached trees.

A team never changes. New settings make a new team on the same context, so a collective
that is under way keeps the algorithm that it began with.
"""

from __future__ import annotations

import sys
from typing import Any

import cython

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context
from actormpi.base.settings import Settings
from actormpi.services.collectives import steps as listing
from actormpi.services.collectives.faults import CollectiveErrors
from actormpi.services.collectives.layout import Layout, Layouts, doubling

# What a plan is for. Those from `DOUBLING` to `ALL_IN_ORDER` are an allreduce's.
BROADCAST, REDUCTION, IN_ORDER, LIGHT_REDUCTION = range(4)
DOUBLING, RING, ALL_BY_TREE, ALL_IN_ORDER, SCAN, EXSCAN, FAN_IN = range(4, 11)
ISEND, SEND, RECV_REDUCE = listing.ISEND, listing.SEND, listing.RECV_REDUCE

SEGMENT = 512 << 10  # Large enough to be copied only once out of `alloc` memory.
SMALLEST_BLOCK = 16 << 10  # A ring's many steps pay only if each moves this much.
# Up to this size, copying an operand costs less than borrowing it.
SCRIPT_LIMIT = cython.declare(cython.Py_ssize_t, 4096)


class Plan:
    """One rank's part in a collective: its place in a tree, and its steps for whole operands."""

    parent: cython.long
    children: list[int]
    peers: list[int]  # The other leaders of an allreduce: its partners, or the whole ring.
    steps: list[int]
    key: cython.long  # Its root and purpose.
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
    watch: CollectiveErrors
    early: dict[tuple[int, int], Any]  # The watch's.
    seed: cython.size_t  # In every signature, because ranks must agree on the settings too.
    segment_size: cython.Py_ssize_t
    cuts: cython.bint  # Large values go through trees in segments.
    max_sends: cython.Py_ssize_t
    max_receives: cython.Py_ssize_t
    synchronous: cython.bint
    any_order: cython.bint
    ring_from: cython.Py_ssize_t  # The bytes from which an allreduce goes round a ring.
    script_limit: cython.Py_ssize_t
    plans: dict[int, Plan]
    recent: list[Any]  # Some of those, which are found without hashing.
    ranks: list[Any] | None
    known_layout: Layout | None
    one_host: cython.bint  # The layout's.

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
        self.watch = errors
        self.early = self.watch.early
        self.seed = settings.digest
        oversubscribed: cython.bint = (
            len(actor.node.oversubscribed_hosts) > 0
        )  # Each wait costs a turn there.
        size = SEGMENT << oversubscribed if settings.segment_size is None else settings.segment_size
        self.segment_size = size or sys.maxsize
        # Between two ranks nothing is forwarded, and the transport has a pipeline of its own.
        self.cuts = settings.segment_size is not None or context.size > 2
        self.max_sends = settings.max_send_requests
        self.max_receives = settings.max_recv_requests
        self.synchronous = settings.synchronous_send
        self.any_order = settings.reduce_order == "arrival"
        if settings.allreduce_algorithm == "auto":
            block = SEGMENT if oversubscribed else SMALLEST_BLOCK
            self.ring_from = block * context.size
        else:
            self.ring_from = 1 if settings.allreduce_algorithm == "bandwidth" else sys.maxsize
        limit = min(SCRIPT_LIMIT, self.segment_size, self.ring_from - 1)
        self.script_limit = -1 if self.synchronous else limit
        self.plans = {}
        self.recent = [None] * 8

    def share_plans(self, other: CollectiveContext) -> None:
        """Save making plans anew, if a team of the same members has the same settings."""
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
        return self.known_layout

    def on_one_host(self) -> cython.bint:
        if self.known_layout is None:
            self.layout()
        return self.one_host

    def plan(self, purpose: cython.int, root: cython.long) -> Plan:
        key: cython.long = root * 16 + purpose
        plan: Plan | None = self.recent[(root + purpose) & 7]
        if plan is None or plan.key != key:
            plan = self.plans.get(key)
            if plan is None:
                plan = self.plans[key] = self._make_plan(purpose, root)
                plan.key = key
            self.recent[(root + purpose) & 7] = plan
        return plan

    def reduction(
        self, commutes: cython.bint, nbytes: cython.Py_ssize_t, root: cython.long
    ) -> Plan:
        """Return the plan for reducing so many bytes to a root. 0 stands for any other value."""
        light: cython.bint = 0 < nbytes <= SCRIPT_LIMIT
        return self.plan((LIGHT_REDUCTION if light else REDUCTION) if commutes else IN_ORDER, root)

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
        light = purpose in (BROADCAST, LIGHT_REDUCTION, DOUBLING)
        takes_turns = self.layout().takes_turns
        algorithm = settings.allreduce_algorithm
        if purpose == DOUBLING and (algorithm == "tree" or (algorithm == "auto" and takes_turns)):
            purpose = ALL_BY_TREE
        top, leaders = self.layout().summit() if purpose in (DOUBLING, RING) else (0, [])
        plan = Plan(*self.layout().links(rank, root, shape, top, light))
        if plan.parent < 0 and purpose == DOUBLING:
            plan.parent, paired, plan.peers = doubling(leaders, rank)
            plan.children += paired
        # Segments let one rank forward while another receives, which takes two cores.
        plan.cuts = settings.segment_size is not None or (self.cuts and not takes_turns)
        plan.steps = listing.up(plan.parent, plan.children)
        if purpose < DOUBLING:
            plan.yields = plan.parent < 0
        else:
            plan.steps += listing.across(plan.peers) + listing.down(plan.parent, plan.children)
        if plan.parent < 0 and purpose == RING:
            plan.peers = leaders
        return plan
