"""A rank as the API sees it: its actor, and the services that the actor offers."""

from asyncio import Task
from collections.abc import Callable
from typing import Any

from actormpi.actor.actor import Actor
from actormpi.actor.node import Node
from actormpi.base.errors import MPIError
from actormpi.base.settings import Settings
from actormpi.services.buffers.slots import BufferSlot, rank_slot
from actormpi.services.collectives.faults import CollectiveErrors
from actormpi.services.collectives.layout import Layouts
from actormpi.services.communicators.agreement import Agreements
from actormpi.services.communicators.revoking import Revocations
from actormpi.services.windows.lifetime import Windows
from actormpi.transport.placement import Placement
from actormpi.transport.progress import ProgressEngine


class Rank:
    def __init__(self, process: "Process", actor: Actor) -> None:
        self.process = process
        self.actor = actor
        self.collective_errors = CollectiveErrors(actor)
        self.agreements = Agreements(actor)
        self.bsend: BufferSlot = rank_slot(actor)
        self.windows = Windows(actor)
        self.window_ordering = self.windows.ordering
        self.main: Task[Any] | None = None  # The task that runs the program's `main`.
        self.on_abort: Callable[[MPIError], None] | None = None  # Stands in for ending the process.


class Process:
    """A process's progress engine, its table of peers, its ranks and the services they share.

    Without an engine and a placement from joining a job, all ranks are in this process.
    """

    def __init__(
        self,
        size: int,
        world_ranks: range,
        engine: ProgressEngine | None = None,
        placement: Placement | None = None,
    ) -> None:
        self.engine = engine or ProgressEngine()
        self.node = Node(self.engine, placement or Placement.one_process(size), world_ranks)
        settings = Settings.from_environment()
        actors = [Actor(self.node, rank, settings) for rank in world_ranks]
        self.node.actors.extend(actors)
        self.open_sessions = 0  # Over all ranks.
        self.on_start: list[Callable[[], object]] = []  # Called when the first opens,
        self.on_stop: list[Callable[[], object]] = []  # and when the last has closed.
        self.layouts = Layouts(self.node)
        self.revocations = Revocations(self.node, actors)
        self.ranks = [Rank(self, actor) for actor in actors]
