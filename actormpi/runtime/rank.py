"""A rank as the API sees it: its actor, and the services that the actor offers."""

from asyncio import Task
from collections.abc import Callable
from typing import Any

from actormpi.actor.actor import Actor
from actormpi.actor.node import Node
from actormpi.base.errors import MPIError
from actormpi.base.settings import Settings
from actormpi.services.buffers.level import BufferSlot, rank_slot
from actormpi.services.collectives.faults import CollectiveErrors
from actormpi.services.collectives.layout import Layouts
from actormpi.services.communicators.agreement import Agreements
from actormpi.services.communicators.revoking import Revocations
from actormpi.services.windows.lifetime import Windows


class Rank:
    def __init__(self, process: "Process", actor: Actor) -> None:
        self.process = process
        self.actor = actor
        self.collective_errors = CollectiveErrors(actor)
        self.agreements = Agreements(actor)
        self.bsend: BufferSlot = rank_slot(actor)
        self.windows = Windows(actor)
        self.main: Task[Any] | None = None  # The task that runs the program's `main`.
        self.on_abort: Callable[[MPIError], None] | None = None  # Stands in for ending the process.


class Process:
    """The ranks of one node, and the services that they share. Its links may be added later."""

    def __init__(self, size: int, world_ranks: range) -> None:
        self.node = Node(size, world_ranks)
        settings = Settings.from_environment()
        actors = [Actor(self.node, rank, settings) for rank in world_ranks]
        self.node.actors.extend(actors)
        self.layouts = Layouts(self.node)
        self.revocations = Revocations(self.node, actors)
        self.ranks = [Rank(self, actor) for actor in actors]
