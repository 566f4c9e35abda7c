"""The collective half of `Comm`."""

from actormpi.api.messaging import Messaging


class Collectives(Messaging):
    pass
