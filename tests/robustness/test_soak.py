import numpy as np
from soak import one_round, sample


async def repeat(comm):
    # pyzmq opens seven descriptors of its own, once, when it is first lent a large buffer.
    await comm.sendrecv(np.zeros(1 << 20), (comm.rank + 1) % comm.size)
    samples = []
    for _ in range(3):
        for seed in range(2):
            await one_round(comm, seed)
        samples.append(sample())
        await comm.barrier()
    return samples


async def test_repeated_work_leaves_no_descriptors_or_objects_behind(run):
    for _, warm, last in await run(repeat, 3):
        assert last["descriptors"] <= warm["descriptors"]
        assert last["objects"] <= warm["objects"] + 200
