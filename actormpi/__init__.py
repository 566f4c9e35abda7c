"""MPI for asyncio."""

from pathlib import Path

from actormpi.base.stamp import refuse_stale_build

refuse_stale_build(Path(__file__).parent)
