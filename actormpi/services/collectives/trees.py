"""Tree shapes, as pure functions of a rank, a size and a root.

Each returns `(parent, children)`, with -1 as the root's parent and the children in the order
in which a reduction hears from them: smallest subtree first.
"""

from collections.abc import Callable

Links = tuple[int, list[int]]
Shape = Callable[[int, int, int], Links]

_CHAINS = 4
_WIDEST = 32


def _rotated(shape: Callable[[int, int], Links]) -> Shape:
    """Move a shape that is rooted at 0 to any root."""

    def links(rank: int, size: int, root: int) -> Links:
        offset = (rank - root) % size
        parent, children = shape(offset, size)
        return (
            (parent + root) % size if offset else -1,
            [(child + root) % size for child in children if child < size],
        )

    return links


@_rotated
def binomial(rank: int, size: int) -> Links:
    """The parent is the rank without its highest bit."""
    width = rank.bit_length()
    levels = reversed(range(width, size.bit_length()))
    return rank - (1 << width >> 1), [rank + (1 << level) for level in levels]


@_rotated
def in_order_binomial(rank: int, size: int) -> Links:
    """The parent is the rank without its lowest bit, so a subtree is a run of ranks."""
    levels = (rank & -rank).bit_length() - 1 if rank else size.bit_length()
    return rank & (rank - 1), [rank + (1 << level) for level in range(levels)]


@_rotated
def binary(rank: int, size: int) -> Links:
    """The children lie one and two widths of the rank's level further on."""
    width = 1 << (rank + 1).bit_length() - 1
    parent = rank - width if rank - width // 2 >= width - 1 else rank - width // 2
    return parent, [rank + 2 * width, rank + width]


@_rotated
def pipeline(rank: int, size: int) -> Links:
    """One chain."""
    return rank - 1, [rank + 1]


@_rotated
def chain(rank: int, size: int) -> Links:
    """Four chains below the root, the longer ones first."""
    length, longer = divmod(size - 1, _CHAINS)
    heads = [1 + index * length + min(index, longer) for index in range(_CHAINS)]
    if rank == 0:
        return -1, heads[::-1]
    return 0 if rank in heads else rank - 1, [] if rank + 1 in heads else [rank + 1]


@_rotated
def linear(rank: int, size: int) -> Links:
    """All below the root, as long as no rank gets more than 32 children."""
    return (rank - 1) // _WIDEST, list(range(rank * _WIDEST + 1, (rank + 1) * _WIDEST + 1))


def ordered(rank: int, size: int, root: int) -> Links:
    """A tree for operations that do not commute, for any root.

    A rank and its first few subtrees always make a run of ranks, so folding lower children
    in from the left and higher ones from the right keeps the operands in rank order.
    """
    low, high, parent = 0, size, -1
    children = []
    while high - low > 1:
        middle = (low + high) // 2
        other = middle if root < middle else middle - 1
        if rank == root:
            children.append(other)
        elif (rank < middle) != (root < middle):
            parent, root = root, other
        low, high = (low, middle) if rank < middle else (middle, high)
    return parent, children[::-1]


SHAPES: dict[str, Shape] = {
    "binomial": binomial,
    "in_order_binomial": in_order_binomial,
    "binary": binary,
    "pipeline": pipeline,
    "chain": chain,
    "linear": linear,
    "ordered": ordered,
}
