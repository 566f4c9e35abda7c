"""The communicator."""

from actormpi.api.buffers import Buffering
from actormpi.api.collective import Collectives


class Comm(Collectives, Buffering):
    """A group of ranks, and a space in which their messages match."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<Comm: rank {self.rank} of {self.size}>"
