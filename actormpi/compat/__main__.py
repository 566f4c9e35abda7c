"""`srun python -m actormpi.compat app.py` is to a scheduler what `--mpi4py` is to the launcher."""

import os
from importlib import import_module

from actormpi.compat import activation
from actormpi.transport import schedulers
from actormpi.transport.environment import read_job

activation.activate()
if (job := read_job()) is not None:
    inherited = set(os.environ)
    activation.announce(str(job.rank), str(job.size))
    schedulers.imitated.update(os.environ.keys() - inherited)
import_module("mpi4py.run").main()
