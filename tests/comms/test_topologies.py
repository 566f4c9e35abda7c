"""Grids, graphs and their neighbour collectives."""

import itertools

import numpy as np
import pytest
from batching import on_ranks, refused

import actormpi as mpi

NULL = mpi.PROC_NULL
rule = on_ranks(6)


@rule
async def test_a_grid_numbers_its_ranks_in_c_order(comm):
    cart = await comm.cart([2, 3], [False, True])
    row, column = divmod(comm.rank, 3)
    assert (cart.dims, cart.periods, cart.coords) == ((2, 3), (False, True), (row, column))
    assert [cart.rank_of(cart.coords_of(rank)) for rank in range(6)] == list(range(6))
    assert cart.rank_of([1, -1]) == 5
    assert cart.shift(0) == ((NULL, column + 3), (column, NULL))[row]
    assert cart.shift(1, -7) == (3 * row + (column + 1) % 3, 3 * row + (column - 1) % 3)
    assert cart.shift(0, 0) == (comm.rank, comm.rank)
    for call, bad in ((cart.rank_of, [2, 0]), (cart.rank_of, [0]), (cart.coords_of, 6)):
        with pytest.raises(ValueError):
            call(bad)
    with refused("ERR_DIMS"):
        cart.shift(2)


@rule
async def test_ranks_beyond_a_grid_get_none(comm):
    for dims, size in (((2, 2), 4), ((), 1)):
        cart = await comm.cart(dims)
        assert cart is None if comm.rank >= size else await cart.allreduce(1) == size


@rule
async def test_a_grid_that_is_impossible_or_differs_is_refused(comm):
    for arguments in [([7],), ([0, 2],), (6,), ([2, 3], [True]), ([6], ["no"]), ([2.0, 3],)]:
        with refused("ERR_DIMS"):
            await comm.cart(*arguments)
    with pytest.raises(mpi.CollectiveMismatchError):
        await comm.cart([2, 3] if comm.rank < 5 else [3, 2])


@rule
async def test_sub_keeps_the_chosen_axes_and_dup_keeps_all(comm):
    cart = await (await comm.cart([2, 1, 3], [True, False, False])).dup()
    places = np.arange(6).reshape(2, 1, 3)
    for remain in itertools.product([False, True], repeat=3):
        part = await cart.sub(remain)
        expected = places[
            tuple(slice(None) if keep else at for keep, at in zip(remain, cart.coords, strict=True))
        ]
        assert part.dims == expected.shape
        assert part.periods == tuple(itertools.compress(cart.periods, remain))
        assert await part.allgather(comm.rank) == expected.ravel().tolist()


@rule
async def test_what_goes_up_an_axis_arrives_from_below_however_short_the_axis(comm):
    for dims in ([6], [2, 3], [1, 6], [1, 2, 1, 3]):
        for periodic in (False, True):
            cart = await comm.cart(dims, [periodic] * len(dims))
            sides = range(2 * len(dims))
            neighbours = [rank for axis in range(len(dims)) for rank in cart.shift(axis)]
            gathered = cart.ineighbor_allgather(comm.rank)
            assert await cart.neighbor_alltoall([(comm.rank, side) for side in sides]) == [
                None if rank == NULL else (rank, side ^ 1) for side, rank in enumerate(neighbours)
            ]
            assert await gathered == [None if rank == NULL else rank for rank in neighbours]


@rule
async def test_a_halo_exchange_in_place_leaves_the_edges_untouched(comm):
    line = await comm.cart([6])
    for size in (3, 100_000):
        faces = np.repeat([[10 * comm.rank], [10 * comm.rank + 1]], size, axis=1)
        await line.ineighbor_alltoall(faces, out=faces)
        assert (faces[0] == (10 * comm.rank - 9 if comm.rank else 0)).all()
        assert (faces[1] == (10 * comm.rank + 10 if comm.rank < 5 else 51)).all()


@rule
async def test_a_graph_may_be_directed_with_loops_repeats_and_lone_ranks(comm):
    edges = [(0, 1), (0, 2), (0, 1), (2, 2), (3, 0), (4, 1)]
    sources = [source for source, dest in edges if dest == comm.rank]
    destinations = [dest for source, dest in edges if source == comm.rank]
    graph = await (await comm.graph(sources, iter(destinations))).dup()
    assert (graph.sources, graph.destinations) == (tuple(sources), tuple(destinations))
    assert await graph.neighbor_allgather(comm.rank) == sources
    items = [np.arange(i) for i, edge in enumerate(edges) if edge[0] == comm.rank]
    sizes = [i for i, edge in enumerate(edges) if edge[1] == comm.rank]
    assert list(map(len, await graph.neighbor_alltoall(items))) == sizes
    with refused("ERR_COUNT"):
        await graph.neighbor_alltoall([*items, 0])


@rule
async def test_an_edge_that_only_one_end_lists_is_named_on_every_rank(comm):
    with pytest.raises(mpi.CollectiveMismatchError, match="rank 4 lists rank 2 as a destination"):
        await comm.graph([], [2] if comm.rank == 4 else [])
    with refused("ERR_RANK"):
        await comm.graph([6], [])
