"""The communicator."""

from actormpi.api.collective import Collectives


class Comm(Collectives):
    """A group of ranks, and a space in which their messages match."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<Comm: rank {self.rank} of {self.size}>"
