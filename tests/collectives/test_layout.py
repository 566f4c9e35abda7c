"""Collectives follow hosts and processes, however unevenly ranks lie on them."""

import random

import pytest
from test_family import moved_values, ordered_products, random_cases

import actormpi as mpi
from actormpi.launcher import launch
from actormpi.services.collectives.layout import Layout
from actormpi.services.collectives.trees import SHAPES
from actormpi.transport.placement import Placement


def scattered(seed, size, in_runs):
    choose = random.Random(seed)
    places = [(choose.randrange(4), choose.randrange(3)) for _ in range(size)]
    places = sorted(places) if in_runs else places
    return [host for host, _ in places], [3 * host + process for host, process in places]


def folded(layout, rank, root, shape, edges):
    ranks = [rank]
    for child in layout.links(rank, root, shape)[1]:
        assert layout.links(child, root, shape)[0] == rank
        edges.append((rank, child))
        below = folded(layout, child, root, shape, edges)
        ranks = below + ranks if child < rank else ranks + below
    return ranks


@pytest.mark.parametrize("shape", ["auto", *SHAPES])
def test_a_tree_enters_each_host_and_each_process_once(shape):
    for seed in range(40):
        size, in_runs = seed % 20 + 1, seed < 20
        hosts, processes = scattered(seed, size, in_runs)
        layout = Layout(hosts, processes, oversubscribed={0, 1})
        for root in range(size):
            edges = []
            ranks = folded(layout, root, root, shape, edges)
            assert (ranks if shape == "ordered" else sorted(ranks)) == list(range(size))
            for labels in (hosts, processes) if in_runs or shape != "ordered" else ():
                assert sum(labels[a] != labels[b] for a, b in edges) == len(set(labels)) - 1


async def everything(comm, seed):
    await moved_values(comm)
    await random_cases(comm, seed, 25)
    await ordered_products(comm)


async def on_labelled_hosts(comm, seed, in_runs):
    node = comm._actor.node
    node.placement = Placement(*scattered(seed, comm.size, in_runs))
    await everything(comm, seed)


@pytest.mark.parametrize("seed", range(6))
async def test_results_do_not_depend_on_where_ranks_lie(seed):
    await mpi.run_inprocess(on_labelled_hosts, 9 - seed // 2, seed, seed % 2)


@pytest.mark.parametrize("transport", ["shm", "zmq"])
async def test_processes_may_host_uneven_numbers_of_ranks(transport):
    await launch(everything, 7, 1, transport=transport, ranks_per_process=3)
