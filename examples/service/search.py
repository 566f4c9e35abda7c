"""A web service that finds the nearest point in a collection spread over the ranks.

Rank 0 serves HTTP, and its concurrent handlers each fan a query out to every rank.

    pip install aiohttp
    actormpi run -n 4 examples/service/search.py --port 8080
    curl 'http://127.0.0.1:8080/nearest?x=0.3&y=0.7'
    curl -X POST http://127.0.0.1:8080/stop
"""

import argparse
import asyncio
import itertools
import math

import numpy as np
from aiohttp import web

import actormpi as mpi

POINTS = 20_000
QUERY = 0  # The tag of queries. Each answer has a tag of its own, which its query names.


async def answer_queries(comm: mpi.Comm) -> None:
    """Search this rank's shard until rank 0 says to stop."""
    points = np.random.default_rng(comm.rank).random((POINTS, 2))
    while (query := await comm.recv(0, tag=QUERY)) is not None:
        target, tag = query
        distances = np.hypot(*(points - target).T)
        best = distances.argmin()
        found = {"distance": float(distances[best]), "point": points[best].tolist()}
        await comm.send(found | {"rank": comm.rank}, 0, tag)


async def serve_http(comm: mpi.Comm, port: int, timeout: float) -> None:
    serials, stopped = itertools.count(), asyncio.Event()

    async def nearest(request: web.Request) -> web.Response:
        try:
            target = [float(request.query[axis]) for axis in "xy"]
        except (KeyError, ValueError):
            target = [math.nan]
        if not all(map(math.isfinite, target)):
            raise web.HTTPBadRequest(text="x and y must be numbers, as in /nearest?x=0.3&y=0.7")
        tag = 1 + next(serials) % mpi.TAG_UB
        replies = [comm.irecv(rank, tag=tag) for rank in range(comm.size)]
        for rank in range(comm.size):
            comm.isend((target, tag), rank, QUERY)
        try:
            async with asyncio.timeout(timeout):
                answers = await mpi.waitall(replies)
        except TimeoutError:
            # Cancelling `waitall` cancels no request, so each late reply is still received, and
            # is dropped with its request. Unreceived, it would stay in this rank's memory budget.
            raise web.HTTPGatewayTimeout from None
        return web.json_response(min(answers, key=lambda answer: answer["distance"]))

    async def stop(request: web.Request) -> web.Response:
        stopped.set()
        return web.Response(text="Stopping\n")

    app = web.Application()
    app.add_routes([web.get("/nearest", nearest), web.post("/stop", stop)])
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        print(f"Serving on http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
        await stopped.wait()
    finally:
        await runner.cleanup()
    for rank in range(comm.size):
        await comm.send(None, rank, QUERY)


async def main(port: int, timeout: float) -> None:
    # A Session joins the job from inside whatever loop the application already runs.
    async with mpi.Session() as session, asyncio.TaskGroup() as tasks:
        tasks.create_task(answer_queries(session.world))
        if session.world.rank == 0:
            tasks.create_task(serve_http(session.world, port, timeout))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Find the nearest point, over HTTP.")
    parser.add_argument("--port", type=int, default=8080, help="0 picks a free one")
    parser.add_argument("--timeout", type=float, default=30, help="seconds for a query")
    options = parser.parse_args()
    asyncio.run(main(options.port, options.timeout))
