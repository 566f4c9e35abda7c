import pytest

from actormpi.base.settings import TREES
from actormpi.services.collectives.trees import SHAPES

PARENTS_OF_EIGHT = {
    "binomial": [0, 0, 1, 0, 1, 2, 3],
    "in_order_binomial": [0, 0, 2, 0, 4, 4, 6],
    "binary": [0, 0, 1, 2, 1, 2, 3],
    "pipeline": [0, 1, 2, 3, 4, 5, 6],
    "chain": [0, 1, 0, 3, 0, 5, 0],
    "linear": [0, 0, 0, 0, 0, 0, 0],
}


def folded(shape, rank, size, root):
    """Return the ranks of a subtree in the order in which a reduction combines them."""
    ranks = [rank]
    for child in shape(rank, size, root)[1]:
        assert shape(child, size, root)[0] == rank
        below = folded(shape, child, size, root)
        ranks = below + ranks if child < rank else ranks + below
    return ranks


@pytest.mark.parametrize("name", TREES)
def test_the_shapes_are_those_of_adapt(name):
    assert [SHAPES[name](rank, 8, 0)[0] for rank in range(1, 8)] == PARENTS_OF_EIGHT[name]


@pytest.mark.parametrize("name", SHAPES)
def test_a_tree_reaches_every_rank_once(name):
    for size in [*range(1, 20), 33, 34, 70]:
        for root in range(size):
            assert SHAPES[name](root, size, root)[0] == -1
            assert sorted(folded(SHAPES[name], root, size, root)) == list(range(size))


def test_the_ordered_tree_keeps_rank_order_for_every_root():
    for size in range(1, 40):
        for root in range(size):
            assert folded(SHAPES["ordered"], root, size, root) == list(range(size))
