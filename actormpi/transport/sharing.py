"""Show an allocated array to the other processes of this host, and count what links copy."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actormpi.base.arrays import array_address, array_at
from actormpi.base.errors import ProtocolError
from actormpi.transport.direct import DirectLink
from actormpi.transport.link import Link
from actormpi.transport.policy import PATH_NAMES


def share(array: NDArray[Any], links: Iterable[Link]) -> list[int]:
    """Let the links' processes map an array from `alloc`, and return what names it to them."""
    for link in links:
        if isinstance(link, DirectLink):
            link.share(array_address(array))
    return [array_address(array), array.nbytes]


def open_shared(link: Link, handle: Sequence[int]) -> NDArray[np.uint8]:
    """Return the bytes of an array that the link's process has shared and still holds.

    An `OSError` names the resource limit, if one is in the way.
    """
    address, nbytes = handle
    if isinstance(link, DirectLink) and not (address := link.mapped(address, nbytes)):
        raise ProtocolError(f"rank {link.first} names memory that it has not shared.")
    view: NDArray[np.uint8] = array_at(address, nbytes, np.dtype(np.uint8), link)
    return view


def bytes_by_path(links: Iterable[Link]) -> dict[str, int]:
    """Return how many bytes of large messages this process has moved on its host, by path.

    Each byte counts once: for the ring at its sender, else at the end that has copied it.
    """
    counts = [link.copied for link in set(links) if isinstance(link, DirectLink)]
    return {name: sum(count[path] for count in counts) for path, name in enumerate(PATH_NAMES)}
