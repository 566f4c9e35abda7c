"""The type of what `send_init` and its kin return."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from actormpi.api.request import Request

T_co = TypeVar("T_co", covariant=True)


class Persistent(ABC, Generic[T_co]):
    """A send or receive with its arguments fixed. One round may be under way at a time."""

    @abstractmethod
    def start(self) -> Request[T_co]:
        """Start a round, and return its request."""
