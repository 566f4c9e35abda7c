"""The command line: its grammar, and the `Job` that it describes."""

import argparse
import math
import os
import shlex
import shutil
import sys

from actormpi.base.errors import ArgumentError
from actormpi.base.version import VERSION
from actormpi.transport.environment import MAX_RANKS, TRANSPORTS, read_secret, split_address

from .hosts import is_local, parse_hosts, place, read_hostfile
from .job import GRACE_SECONDS, Job, Kind, new_secret

_EXAMPLES = """\
examples:
  actormpi run -n 4 app.py --steps 100     four ranks on this host
  actormpi run -n 4 -m package.module      the same for a module
  actormpi run -n 64 --ranks-per-process 16 app.py
  actormpi run --host a:4,b:4 app.py       eight ranks, started through ssh
  actormpi run -n 6 --nnodes 3 --coordinator a:7400 app.py
                                           on each of three nodes, two ranks
  actormpi inspect                         what is each rank waiting for?
"""
# Variables that place a process in a job. A job inside a job must not inherit them.
_PLACING = ("COORDINATOR", "SIZE", "RANK", "RANKS_PER_PROCESS", "LAUNCHER", "JOINED")
_NO_RANK = -1


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    """Return the options of the `actormpi` command. All from the program on is `.program`."""
    top = argparse.ArgumentParser(
        "actormpi",
        description="Start and examine actormpi jobs.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"actormpi {VERSION}")
    commands = top.add_subparsers(dest="command", required=True, title="commands")
    run = commands.add_parser(
        "run",
        help="run a program on several ranks",
        usage="actormpi run -n N [options] (script.py | -m module | command) [args]",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    inspect = commands.add_parser("inspect", help="show what each rank of a job waits for")
    inspect.add_argument("pid", nargs="?", type=int, help="a launcher or rank (default: all jobs)")
    commands.add_parser("info", help="show which fast paths this machine allows")
    actions = [*_run_options(run), *_host_options(run)]
    if arguments[:1] != ["run"]:
        return top.parse_args(arguments)
    # argparse would look into the program's own arguments, and reject some.
    with_value = {name for action in actions if action.nargs != 0 for name in action.option_strings}
    end = 1
    while end < len(arguments) and arguments[end][:1] == "-" and arguments[end] not in ("-m", "--"):
        end += 2 if arguments[end] in with_value else 1
    options = run.parse_args(arguments[1:end])
    options.command, options.program = "run", arguments[end:]
    return options


def _run_options(run: argparse.ArgumentParser) -> list[argparse.Action]:
    add = run.add_argument
    places = ("none", "core", "socket")
    return [
        add("-n", "-np", "--np", dest="n", type=_count, help="ranks in the whole job"),
        add("--ranks-per-process", type=_count, default=1, metavar="K", help="actors per process"),
        add("--transport", type=str.lower, choices=TRANSPORTS, help="default: auto"),
        add("--tag-output", action="store_true", help="begin each line with its rank"),
        add("-x", action="append", default=[], metavar="NAME[=VALUE]", help="export a variable"),
        add("--timeout", type=_seconds, metavar="SECONDS", help="then report on ranks, end them"),
        add(
            "--grace",
            type=_grace,
            default=GRACE_SECONDS,
            metavar="SECONDS",
            help="time to clean up before SIGKILL (default: %(default)g)",
        ),
        add("--stdin", type=_stdin_rank, metavar="RANK", help="who reads the input (default: 0)"),
        add("--mpi4py", action="store_true", help="serve `import mpi4py` with actormpi"),
        add("--trace", metavar="FILE", help="write a timeline for ui.perfetto.dev"),
        add("--survive", action="store_true", help="let the job go on when a rank dies"),
        add("--bind-to", type=str.lower, choices=places, default="none", help="pin each process"),
        add("--wdir", "-wdir", default=".", metavar="DIR", help="the ranks' working directory"),
        # We always allow both; scripts written for Open MPI pass them.
        add("--oversubscribe", "--allow-run-as-root", action="store_true", help=argparse.SUPPRESS),
    ]


def _host_options(run: argparse.ArgumentParser) -> list[argparse.Action]:
    group = run.add_argument_group("many hosts")
    add, one_of = group.add_argument, group.add_mutually_exclusive_group().add_argument
    return [
        one_of("--host", "-H", "-host", "-hosts", action="append", help="ssh to these: a:4,b:4"),
        one_of("--hostfile", "-hostfile", "-machinefile", "-f", metavar="FILE", help="or to these"),
        one_of("--nnodes", type=_count, metavar="M", help="be one of M launchers that share -n"),
        add("--node-rank", type=int, metavar="I", help="which of the M (default: by arrival)"),
        add("--coordinator", metavar="HOST:PORT", help="where rank 0 listens for the others"),
        add("--ssh", default="ssh", metavar="COMMAND", help="ssh with options: 'ssh -p 2222'"),
        add("--python", default=sys.executable, metavar="PATH", help="the remote hosts' Python"),
    ]


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not 1 <= int(text) <= MAX_RANKS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {MAX_RANKS}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _grace(text: str) -> float:
    return 0.0 if text.strip() in ("0", "0.0") else _seconds(text)


def _stdin_rank(text: str) -> int:
    if text.strip().lower() == "none":
        return _NO_RANK
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is neither a rank nor 'none'")
    return int(text)


def describe_job(options: argparse.Namespace) -> Job:
    """Return the job that `actormpi run` was asked for, or raise `ArgumentError`."""
    kind, argv = _program(options)
    job = Job(
        kind,
        argv,
        size=0,
        placement={},
        ranks_per_process=options.ranks_per_process,
        coordinator=options.coordinator,
        exports=_exports(options),
        directory=os.path.abspath(options.wdir),
        survive=options.survive,
        bind_to=options.bind_to,
        timeout=options.timeout,
        grace=options.grace,
        ssh=_words(options.ssh),
        python=options.python,
    )
    if options.nnodes:
        _place_on_node(job, options)
    else:
        _place_on_hosts(job, options)
    job.stdin = _stdin_reader(job, options.stdin)
    if job.coordinator is not None:
        split_address(job.coordinator)
    if any(map(is_local, job.placement)):
        _check_program(job)
    return job


def _stdin_reader(job: Job, rank: int | None) -> int | None:
    if rank == _NO_RANK:
        return None
    if rank is None:
        return next(iter(job.placement.values())).start
    if rank >= job.size:
        raise ArgumentError(f"--stdin {rank}: the job has ranks 0 to {job.size - 1}")
    if not job.numbered:
        raise ArgumentError("--stdin needs --node-rank: without it, ranks are numbered on arrival")
    return rank


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command) or ["ssh"]
    except ValueError as error:
        raise ArgumentError(f"--ssh {command!r}: {error}") from None


def _program(options: argparse.Namespace) -> tuple[Kind, list[str]]:
    lead = options.program[:1]
    argv = options.program[1:] if lead in (["--"], ["-m"]) else options.program
    if not argv:
        raise ArgumentError("name a program to run, as in: actormpi run -n 4 app.py")
    if lead == ["-m"]:
        return "module", argv
    return ("script" if argv[0].lower().endswith(".py") else "command"), argv


def _check_program(job: Job) -> None:
    """Say once what each rank would otherwise say."""
    name = job.argv[0]
    path = os.path.join(job.directory, name)
    if not os.path.isdir(job.directory):
        raise ArgumentError(f"--wdir: there is no directory {job.directory}")
    if job.kind == "script" and not os.path.isfile(path):
        raise ArgumentError(f"there is no script {name}")
    command = path if "/" in name else name
    if job.kind == "command" and not shutil.which(command, path=job.exports.get("PATH")):
        raise ArgumentError(f"{name} is neither a script that ends in .py nor an executable")


def _exports(options: argparse.Namespace) -> dict[str, str]:
    """Return the variables that every host gets: our settings, and those of `-x`."""
    exports = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("ACTORMPI_") and name.removeprefix("ACTORMPI_") not in _PLACING
    }
    for export in options.x:
        name, assigned, value = export.partition("=")
        if not name or not (assigned or name in os.environ):
            raise ArgumentError(f"-x {export}: no such variable is set. Write -x NAME=VALUE.")
        if name == "ACTORMPI_SECRET" and assigned:
            raise ArgumentError(
                "every user can read a command line. Set ACTORMPI_SECRET in the environment."
            )
        exports[name] = value if assigned else os.environ[name]
    if options.transport:
        exports["ACTORMPI_TRANSPORT"] = options.transport
    if options.mpi4py:
        exports["ACTORMPI_MPI4PY"] = "1"
    if exports.get("ACTORMPI_MPI4PY") == "1" and options.ranks_per_process > 1:
        raise ArgumentError(
            "--mpi4py needs a process for each rank. Leave out --ranks-per-process."
        )
    exports["ACTORMPI_TRACE"] = "1" if options.trace else ""
    return exports


def _place_on_hosts(job: Job, options: argparse.Namespace) -> None:
    if options.node_rank is not None:
        raise ArgumentError("--node-rank needs --nnodes")
    if options.host:
        slots = parse_hosts(options.host)
    elif options.hostfile:
        slots = read_hostfile(options.hostfile)
    elif options.n:
        slots = {"localhost": options.n}
    else:
        raise ArgumentError(
            "say how many ranks to run, before the program's name: actormpi run -n 4 app.py"
        )
    job.size = options.n or sum(slots.values())
    if job.size > MAX_RANKS:
        raise ArgumentError(f"the hosts have {job.size} slots; a job has at most {MAX_RANKS} ranks")
    job.placement = place(job.size, slots)
    job.exports |= new_secret()


def _place_on_node(job: Job, options: argparse.Namespace) -> None:
    nodes, node = options.nnodes, options.node_rank
    job.size = options.n or nodes
    job.coordinator = job.coordinator or os.environ.get("ACTORMPI_COORDINATOR")
    if not job.coordinator:
        raise ArgumentError("--nnodes needs --coordinator HOST:PORT, the same on every node")
    if not read_secret(job.exports):
        raise ArgumentError(
            "--nnodes needs a secret that all nodes share. Set ACTORMPI_SECRET, or name a file "
            "in ACTORMPI_SECRET_FILE; `openssl rand -hex 32` makes one."
        )
    if job.size < nodes or (node is None and job.size % nodes):
        raise ArgumentError(
            f"-n counts the ranks of the whole job, and {job.size} do not spread evenly over "
            f"{nodes} nodes. For {job.size} on each node, pass -n {job.size * nodes}."
        )
    if node is not None and not 0 <= node < nodes:
        raise ArgumentError(f"--node-rank must be from 0 to {nodes - 1}, not {node}")
    shares = place(job.size, dict.fromkeys(map(str, range(nodes)), 1))
    job.placement = {"localhost": shares[str(node or 0)]}
    job.numbered = node is not None
