"""What `actormpi run` starts, and what the program then sees."""

import os
import subprocess
import sys

import pytest

from actormpi.base.version import VERSION

ARGUMENTS = ["-n", "9", "--help", "-ma", "two words", "--", "$HOME;'", "", "caf\udce9"]


@pytest.mark.parametrize("program", [["tools/app.py"], ["-m", "tools.app"]])
def test_a_program_sees_what_python_would_show_it(cli, program):
    (cli.folder / "tools").mkdir()
    source = """
        import atexit, sys
        print(ascii([sys.argv, sys.path, __name__, __file__, sys.flags.safe_path]))
        marker = "still __main__"
        atexit.register(lambda: print(sys.argv[0], sys.modules["__main__"].marker))
    """
    cli.script(source, "tools/app.py")
    command = [sys.executable, *program, *ARGUMENTS]
    alone = subprocess.check_output(command, cwd=cli.folder, text=True).splitlines()
    assert cli.lines("run", "-np", 2, *program, *ARGUMENTS) == sorted(alone * 2)


def test_a_script_ends_as_under_python_with_its_threads_and_files(cli):
    app = cli.script("""
        import threading, time
        unflushed = open("result", "w")
        threading.Thread(target=lambda: (time.sleep(0.1), unflushed.write("kept"))).start()
    """)
    assert cli.lines("run", "-n", 1, app) == []
    assert (cli.folder / "result").read_text() == "kept"


# The library's own `logging` module keeps the program's globals alive.
HELD = "import logging\nclass Quiet(logging.Filter):\n    def f(self): pass\nlogging.kept = Quiet\n"


@pytest.mark.parametrize(
    "last_words",
    [
        "import atexit; atexit.register(print, 'kept')",
        "import threading; threading.Timer(0.1, print, ['kept']).start()",
        "file = open(1, 'w', closefd=False); file.write('kept')",
        "file = open(1, 'w', closefd=False); file.write('kept'); import gc; gc.freeze()",
        "import sys; sys.stdout = open(1, 'w', closefd=False); print('kept')",
        "import os\nclass Last:\n    def __del__(self, w=os.write): w(1, b'kept')\nlast = Last()",
        "import ctypes; c = ctypes.CDLL(None); c.fdopen.restype = ctypes.c_void_p\n"
        "c.fputs(b'kept', ctypes.c_void_p(c.fdopen(1, b'w')))",
    ],
)
def test_nothing_that_a_script_leaves_for_the_end_is_lost(cli, last_words):
    app = cli.script(HELD + last_words)
    alone = subprocess.check_output([sys.executable, app], cwd=cli.folder, text=True).split()
    # Python itself loses the file of a script that has frozen its heap.
    assert cli.lines("run", "-n", 1, app) == (["kept"] if "freeze" in last_words else alone)


def test_a_task_whose_failure_nobody_saw_is_still_reported_at_the_end(cli):
    top = "tasks = []\nasync def fail(): raise KeyError('unseen')"
    app = cli.ranks("tasks.append(asyncio.create_task(fail())); await asyncio.sleep(0)", top=top)
    assert "KeyError: 'unseen'" in cli("run", "-n", 1, app).stderr


def test_forked_ranks_share_no_random_state_and_no_descriptor(cli):
    app = cli.script("""
        import os, random, numpy
        print(len(os.listdir("/proc/self/fd")))
        print(random.random(), numpy.random.random(), sep="\\n")
    """)
    lines = cli.lines("run", "-n", 4, app)
    # The standard three, the listing's own, and two for `actormpi inspect`.
    assert lines.count("6") == 4
    assert len(set(lines)) == 1 + 8


def test_any_command_runs_with_the_exported_variables(cli):
    command = ["sh", "-c", "echo $ACTORMPI_RANK $ACTORMPI_SIZE $A $B $OMP_NUM_THREADS"]
    options = ["-n2", "-x", "A=x=y", "-x", "B", "--oversubscribe"]
    lines = cli.lines("run", *options, *command, env={"B": "b", "OMP_NUM_THREADS": "7"})
    assert lines == ["0 2 x=y b 7", "1 2 x=y b 7"]


@pytest.mark.parametrize("transport", ["shm", "zmq"])
def test_ranks_form_one_job_also_when_processes_host_unequal_numbers(cli, transport):
    app = cli.ranks("print(comm.rank, await comm.allreduce(comm.rank))")
    options = ["--ranks-per-process", 2, "--transport", transport, "--tag-output"]
    assert cli.lines("run", "-n", 5, *options, app) == [
        "[0-1] 0 10",
        "[0-1] 1 10",
        "[2-3] 2 10",
        "[2-3] 3 10",
        "[4] 4 10",
    ]


def test_binding_gives_processes_separate_cores(cli):
    app = cli.script("import os; print(*os.sched_getaffinity(0))")
    allowed = os.sched_getaffinity(0)
    lines = cli.lines("run", "-n", 2, "--bind-to", "core", app)
    first, second = (set(map(int, line.split())) for line in lines)
    assert first | second <= allowed
    assert not first & second or first == second == allowed


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("-n 0 true", "'0' is not a whole number"),
        ("true", "how many ranks"),
        ("-n 2", "name a program"),
        ("-n 2 absent.py", "no script absent.py"),
        ("-n 2 no-such-command", "nor an executable"),
        ("-n 2 --transport pigeon true", "invalid choice"),
        ("-n 2 --timeout nan true", "positive number"),
        ("-n 2 --grace -1 true", "positive number"),
        ("-n 2 --stdin 2 true", "ranks 0 to 1"),
        ("-n 2 --bogus true", "--bogus"),
        ("-n 2 -x UNSET_VARIABLE true", "no such variable"),
        ("-n 2 -x ACTORMPI_SECRET=abc true", "every user can read"),
        ("--hostfile absent true", "cannot read the hostfile"),
        ("-n 2 --nnodes 2 true", "needs --coordinator"),
        ("-n 2 --nnodes 2 --coordinator 127.0.0.1:7400 true", "needs a secret"),
    ],
)
def test_a_bad_command_line_is_explained(cli, arguments, complaint):
    result = cli("run", *arguments.split())
    assert result.returncode == 2
    assert complaint in result.stderr
    assert "Traceback" not in result.stderr


def test_help_has_examples_and_version_names_the_release(cli):
    assert "actormpi run -n 4 app.py" in cli("--help").stdout
    assert cli.lines("--version") == [f"actormpi {VERSION}"]


def test_the_command_loads_numpy_only_in_the_host_agent():
    check = "import sys, actormpi.launcher.foreground; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
