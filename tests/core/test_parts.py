"""Small parts with no rank in them."""

import math
import random

import numpy as np
import pytest

from actormpi.base.arrays import array_address
from actormpi.base.native import bytes_at
from actormpi.base.payload import of_array
from actormpi.base.strided import copy_range
from actormpi.transport.cores import cpu_quota


def test_any_range_of_a_strided_array_is_copied_in_c_order():
    rng = random.Random(0)
    for _ in range(500):
        shape = [rng.randint(1, 5) for _ in range(rng.randint(1, 4))]
        whole = np.arange(math.prod(shape) * 2 ** len(shape)).reshape([2 * n for n in shape])
        array = whole[tuple(slice(None, None, rng.choice([2, -2])) for _ in shape)].T
        start = rng.randrange(array.size)
        flat = np.empty(rng.randint(1, array.size - start), int)
        expected = array.flatten()
        copy_range(array, start, flat, store=False)
        assert (flat == expected[start : start + len(flat)]).all()
        expected[start : start + len(flat)] *= -1
        copy_range(array, start, -flat, store=True)
        assert (array.flatten() == expected).all()


@pytest.mark.parametrize("dtype", ["u1", "f8", "S13"])
@pytest.mark.parametrize("rows", [5, 40_000])
def test_a_strided_payload_is_read_and_written_anywhere_in_any_order(dtype, rows):
    rng = random.Random(0)
    whole = np.zeros((rows, 8), dtype)
    payload = of_array(whole[:, ::2], True)
    model = np.zeros(payload.nbytes, np.uint8)
    for _ in range(100):
        start = rng.randrange(payload.nbytes)
        piece = np.frombuffer(rng.randbytes(rng.choice([1, 7, 200_000])), np.uint8)
        piece = piece[: payload.nbytes - start]
        payload.write(start, array_address(piece), len(piece))
        model[start : start + len(piece)] = piece
        for at in (start, rng.randrange(payload.nbytes), start):
            run = payload.run(at)
            assert run and bytes_at(payload.locate(at), run) == model[at : at + run].tobytes()
    assert whole[:, ::2].tobytes() == model.tobytes()
    assert not any(whole[:, 1::2].tobytes())


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/not/mounted/here", {"cpu.max": "50000 100000"}, 0.5),
        (
            "3:memory:/x\n2:cpu,cpuacct:/x",
            {"cpu,cpuacct/x/cpu.cfs_quota_us": "200", "cpu,cpuacct/x/cpu.cfs_period_us": "100"},
            2,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
    ],
)
def test_the_quota_is_the_tightest_of_the_enclosing_groups(tmp_path, membership, files, cores):
    for name, text in {**files, "cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path, tmp_path / "cgroup") == cores
