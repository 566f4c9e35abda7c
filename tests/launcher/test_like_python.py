"""A rank is an ordinary Python process: `python` and `actormpi run -n 1` must agree."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

LOG = "log = open('log', 'w')\nlog.write('kept')\n"
MAIN = "import actormpi as mpi\nasync def main(comm):\n    {}\nmpi.run(main)\n"
THREADS = """
    import os
    os.environ["{}"] = "{}"
    import numpy, threadpoolctl
    print([library["num_threads"] for library in threadpoolctl.threadpool_info()], file=log)
"""
SCRIPTS = {
    "annotation": """
        from typing import Optional
        class Mine:
            def method(self): pass
        def use(value: Optional[Mine]): pass
    """,
    "annotation and gzip": """
        import gzip, typing
        packed = gzip.GzipFile("other", "w", mtime=0)
        packed.write(b"kept")
        class Mine:
            def method(self): pass
        typing.Optional[Mine]
    """,
    "held by the standard library": """
        import copyreg, logging
        class Mine(logging.Handler):
            def emit(self, record): pass
        copyreg.pickle(Mine, Mine.emit)
        logging.root.addHandler(Mine())
    """,
    "held in another module": """
        import sys
        sys.dont_write_bytecode = True
        sys.path.insert(0, ".")
        with open("helper.py", "w") as source:
            print("import copyreg; log = open('other', 'w'); log.write('too')", file=source)
            print("copyreg.pickle(type('Mine', (), {}), lambda mine: None)", file=source)
        import helper
    """,
    "elementwise op": """
        import numpy as np, actormpi as mpi
        op = mpi.Op(lambda a, b: a + b, elementwise=True)
        async def main(comm):
            for value in (1.0, np.ones(2)):
                print(await comm.allreduce(value, op), await comm.ireduce(value, op))
        mpi.run(main)
    """,
    "sent object": "class Mine:\n    def method(self): pass\n"
    + MAIN.format("await comm.sendrecv(Mine(), 0)"),
    "registered class": """
        import collections.abc, functools
        class Mine:
            def method(self): pass
        collections.abc.Sized.register(Mine)
        functools.singledispatch(print).register(Mine, Mine.method)
    """,
    "logging": """
        import logging
        logging.basicConfig(filename="other", format="%(message)s")
        logging.warning("logged")
    """,
    "weak reference": """
        import os, weakref
        class Mine: pass
        mine = Mine()
        reference = weakref.ref(mine, lambda _, write=os.write: write(1, b"freed"))
        weakref.finalize(mine, print, "finalized", flush=True)
    """,
    "temporary file": "import tempfile\nfile = tempfile.NamedTemporaryFile(dir='.')",
    "late thread": "import threading\nthreading.Timer(0.1, log.write, [' late']).start()",
    "exit status": "import atexit\natexit.register(print, 'last')\nraise SystemExit(3)",
    "exit text": "raise SystemExit('why')",
    "exit in main": MAIN.format("raise SystemExit(4)"),
    "error": "def fail():\n    local = open('other', 'w'); local.write('too'); 1 / 0\nfail()",
    "error in main": MAIN.format("local = open('other', 'w'); local.write('too'); 1 / 0"),
    "terminated": "import os\n" + MAIN.format("os.kill(os.getpid(), 15); await comm.recv(0)"),
    "signal state": """
        import signal
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []), signal.getsignal(signal.SIGTERM))
    """,
    "OMP_NUM_THREADS": THREADS.format("OMP_NUM_THREADS", 1),
    "OPENBLAS_NUM_THREADS": THREADS.format("OPENBLAS_NUM_THREADS", 1),
    "more threads": THREADS.format("OMP_NUM_THREADS", 999),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_files_output_and_status_are_those_of_python(cli, name):
    app = cli.folder / cli.script(LOG + textwrap.dedent(SCRIPTS[name]))
    environment = {**os.environ, "OMP_NUM_THREADS": "1" if name == "more threads" else "2"}
    environment.pop("OPENBLAS_NUM_THREADS", None)

    def run(*launcher):
        folder = cli.folder / str(len(launcher))
        folder.mkdir()
        command = [sys.executable, *launcher, app]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        files = {file.name: file.read_bytes() for file in folder.iterdir()}
        # The launcher shortens tracebacks, and adds lines of its own.
        skipped = (" ", "actormpi: ", "Raised on rank")
        lines = re.sub("0x[0-9a-f]+", "", done.stderr).splitlines()
        errors = [line for line in lines if not line.startswith(skipped)]
        return files, done.stdout, errors, done.returncode

    alone = run()
    assert alone[0]["log"].startswith(b"kept")
    assert run("-m", "actormpi", "run", "-n", "1") == alone


def test_an_unclosed_log_is_whole_after_ranks_have_reduced_with_their_own_op(cli):
    top = "import os\nlog = open('log' + os.environ['ACTORMPI_RANK'], 'w')\nlog.write('kept')\n"
    cli.lines("run", "-n", 2, cli.script(top + textwrap.dedent(SCRIPTS["elementwise op"])))
    assert [(cli.folder / f"log{rank}").read_text() for rank in range(2)] == ["kept"] * 2
