"""Jobs across hosts: a real sshd in each of two network namespaces, and a launcher per node."""

import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

SSHD = "/usr/sbin/sshd"
ADDRESSES = {"head": "10.213.0.1", "a": "10.213.0.2", "b": "10.213.0.3"}
WHERE = """
    network = os.stat("/proc/self/ns/net").st_ino
    hosts = await comm.allgather(network)
    print(comm.rank, sorted(set(hosts), key=hosts.index).index(network))
"""


def namespace(host):
    return f"actormpi-{os.getpid()}-{host}"


def inside(host):
    return ["ip", "netns", "exec", namespace(host)]


def ip(host, command):
    subprocess.run(["ip", "-n", namespace(host), *command.split()], check=True)


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    """Make the hosts, and return the ssh command that reaches `a` and `b` from `head`."""
    if os.geteuid() != 0 or not all(map(shutil.which, ("ip", "ssh", SSHD))):
        pytest.skip("needs root, iproute2 and OpenSSH's client and server")
    folder = tmp_path_factory.mktemp("ssh")
    key = folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (folder / "known").write_text(f"* {key.with_suffix('.pub').read_text()}")
    # Many a start-up file prints something, ahead of the host agent's messages.
    (folder / ".bashrc").write_text("echo Welcome\n")
    (folder / "server").write_text(
        f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n"
        f"PasswordAuthentication no\nSetEnv HOME={folder}\nLogLevel ERROR\n"
    )
    aliases = "".join(f"Host {host}\nHostName {ADDRESSES[host]}\n" for host in "ab")
    (folder / "client").write_text(
        f"IdentityFile {key}\nUserKnownHostsFile {folder}/known\n{aliases}"
        f"Host GpuBox\nHostName {ADDRESSES['b']}\nPort 23\n"
        f"Host closed\nHostName {ADDRESSES['a']}\nPort 23\n"
    )
    Path("/run/sshd").mkdir(exist_ok=True)
    with ExitStack() as stack:
        for host, address in ADDRESSES.items():
            if subprocess.run(["ip", "netns", "add", namespace(host)]).returncode:
                pytest.skip("may not make network namespaces")
            stack.callback(subprocess.run, ["ip", "netns", "delete", namespace(host)])
            if host == "head":
                ip(host, "link add eth0 type bridge")
            else:
                ip("head", f"link add to-{host} type veth peer name eth0 netns {namespace(host)}")
                ip("head", f"link set to-{host} master eth0 up")
            ip(host, f"address add {address}/24 dev eth0")
            ip(host, "link set eth0 up")
            ip(host, "link set lo up")
        for host in "ab":
            server = subprocess.Popen([*inside(host), SSHD, "-D", "-e", "-f", folder / "server"])
            stack.enter_context(server)
            stack.callback(server.terminate)
            while not subprocess.check_output([*inside(host), "ss", "-Hltn"]):
                assert server.poll() is None
                time.sleep(0.02)
        yield ["--ssh", f"ssh -F {folder / 'client'}"]


@pytest.fixture
def head(cli, ssh):
    cli.prefix = inside("head")
    return cli


@pytest.mark.parametrize("hostfile", ["a slots=2\r\nb:1\r\n", "localhost:2\nb", "a:2\nlocalhost"])
def test_ranks_on_several_hosts_form_one_job(head, ssh, hostfile):
    (head.folder / "hosts").write_text(hostfile)
    lines = head.lines("run", *ssh, "--hostfile", "hosts", head.ranks(WHERE))
    assert lines == ["0 0", "1 0", "2 1"]


def test_an_mpi4py_program_runs_on_several_hosts(head, ssh):
    app = head.script("""
        import os
        from mpi4py import MPI
        host = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
        print(MPI.COMM_WORLD.allreduce(1), host.size, os.environ["MPI_LOCALRANKID"])
    """)
    lines = head.lines("run", *ssh, "--mpi4py", "--host", "a:2,b", app)
    assert lines == ["3 1 0", "3 2 0", "3 2 1"]


def test_an_alias_keeps_its_case_and_a_hostfile_can_name_the_port(head, ssh):
    (head.folder / "hosts").write_text("a\nGpuBox port=22")
    assert head.lines("run", *ssh, "--hostfile", "hosts", head.ranks(WHERE)) == ["0 0", "1 1"]


def test_arguments_variables_and_input_arrive_as_text_and_the_secret_on_no_command_line(head, ssh):
    arguments = ["two words", "$(touch made)", "'\"`;\n", ""]
    (head.folder / "lib").mkdir()
    head.script("", "lib/exported.py")
    app = head.script("""
        import os, sys, exported
        pid = os.getpid()
        while pid > 1:
            assert os.environb[b"ACTORMPI_SECRET"] not in open(f"/proc/{pid}/cmdline", "rb").read()
            pid = int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])
        print(sys.argv[1:], os.environ["TEXT"], len(sys.stdin.read()))
    """)
    options = ["--host", "a,b", "--tag-output", "-x", "TEXT=$HOME; x", "-x", "PYTHONPATH=lib"]
    lines = head.lines("run", *ssh, *options, app, *arguments, input="x" * 300_000)
    assert lines == [f"[0] {arguments} $HOME; x 300000", f"[1] {arguments} $HOME; x 0"]


def test_a_remote_failure_is_named_with_its_host(head, ssh):
    app = head.ranks("await (comm.recv(1) if comm.rank == 0 else 1 / 0)")
    result = head("run", *ssh, "--host", "a,b", app)
    assert result.returncode == 1
    assert "rank 1 on b raised ZeroDivisionError" in result.stderr.splitlines()[-1]


def test_inspect_and_ctrl_c_reach_remote_ranks(head, ssh):
    app = head.ranks("""
        try:
            print("ready")
            await comm.recv(1 - comm.rank)
        finally:
            print("cleaned")
    """)
    job = head.start("run", *ssh, "--host", "a,b", app)
    assert job.stdout.readline() + job.stdout.readline() == "ready\n" * 2
    text = head("inspect").stdout
    assert re.findall(r"rank (\d) \(pid \d+ on (\w)\)", text) == [("0", "a"), ("1", "b")]
    job.send_signal(signal.SIGINT)
    assert head.finish(job).stdout == "cleaned\n" * 2


def test_a_lost_connection_to_a_host_ends_the_job(head, ssh):
    job = head.start("run", *ssh, "--host", "localhost,b", "sh", "-c", "echo $$; exec sleep 600")
    pids = [job.stdout.readline(), job.stdout.readline()]
    (client,) = [child for child in psutil.Process(job.pid).children() if child.name() == "ssh"]
    client.kill()
    assert "rank 1 on b was lost" in head.finish(job).stderr
    head.await_end_of(pids)


def test_remote_ranks_end_when_the_launcher_is_killed(head, ssh):
    job = head.start("run", *ssh, "--host", "a,b", "sh", "-c", "sleep 600 & echo $$ $!; wait")
    pids = (job.stdout.readline() + job.stdout.readline()).split()
    assert len(pids) == 4
    job.send_signal(signal.SIGKILL)
    head.await_end_of(pids)


def test_a_host_that_refuses_is_named_and_nothing_starts(head, ssh):
    result = head("run", *ssh, "--host", "b,closed", "touch", "started")
    assert result.returncode == 1
    assert "Connection refused" in result.stderr
    assert "could not start ranks on closed" in result.stderr
    assert not (head.folder / "started").exists()


@pytest.mark.parametrize("numbered", [False, True])
def test_one_launcher_on_each_node_forms_one_job(cli, ssh, numbered):
    app = cli.ranks("print(comm.rank, await comm.allreduce(1))")
    options = ["-n", 4, "--nnodes", 2, "--coordinator", f"{ADDRESSES['a']}:7400", "--tag-output"]
    jobs = []
    for node, host in [(1, "b"), (0, "a")]:
        cli.prefix = inside(host)
        number = ["--node-rank", node] if numbered else []
        jobs.append(cli.start("run", *options, *number, app, env={"ACTORMPI_SECRET": "s" * 32}))
    ends = [cli.finish(job) for job in jobs]
    assert [(end.returncode, end.stderr) for end in ends] == [(0, "")] * 2
    lines = sorted(line for end in ends for line in end.stdout.splitlines())
    assert lines == [f"[{rank}] {rank} 4" for rank in range(4)]
