"""The real Dockerfile and Compose file on a Docker engine, without pulling any image."""

import importlib.metadata
import os
import platform
import re
import secrets
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import actormpi.launcher

ROOT = Path(__file__).parents[2]
BASE = "actormpi-test-base:bookworm"  # Kept between runs.
BASE_PYTHON = (3, 11)
PROJECT = f"actormpi-test-{os.getpid()}"

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def succeeds(*command):
    return shutil.which(command[0]) and not subprocess.run(command, capture_output=True).returncode


def make_base(folder):
    """Stand in for python:slim with a minimal Debian."""
    if os.geteuid() != 0 or not shutil.which("debootstrap"):
        pytest.skip("making a base image needs root and debootstrap")
    output("debootstrap", "--variant=minbase", "--include=python3-venv", "bookworm", folder)
    for archive in folder.glob("var/cache/apt/archives/*.deb"):
        archive.unlink()
    with subprocess.Popen(["tar", "-C", folder, "-c", "."], stdout=subprocess.PIPE) as tar:
        output("docker", "import", "-", BASE, stdin=tar.stdout)
    shutil.rmtree(folder)


def make_wheels(folder):
    """Pack the modules under test as they are built, and fetch their dependencies."""
    installed = importlib.metadata.distribution("actormpi")
    name = f"actormpi-{installed.version}"
    tag = "cp{0}{1}-cp{0}{1}-linux_{2}".format(*BASE_PYTHON, platform.machine())
    folder.mkdir()
    with zipfile.ZipFile(folder / f"{name}-{tag}.whl", "w") as wheel:
        for package in (actormpi, actormpi.launcher):
            source = Path(package.__file__).parent
            for path in source.rglob("*.*"):
                if path.suffix != ".pyc":
                    wheel.write(path, Path(*package.__name__.split("."), path.relative_to(source)))
        for file, text in {
            "METADATA": installed.read_text("METADATA") or installed.read_text("PKG-INFO"),
            "entry_points.txt": installed.read_text("entry_points.txt"),
            "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"{name}.dist-info/{file}", text)
    output(sys.executable, "-m", "pip", "download", "--dest", folder, wheel.filename)


class Demo:
    """A copy of the checkout's Docker files, and the containers made from it."""

    def __init__(self, context):
        self.folder = context / "examples/compose"
        self.environment = os.environ | {
            "BASE": BASE,
            "WHEELS": "wheels",
            "IMAGE": PROJECT,
            "COMPOSE_PROJECT_NAME": PROJECT,
        }

    def run(self, *programs):
        return subprocess.run(
            [self.folder / "run.sh", *programs],
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def compose(self, *arguments, program=""):
        plugin = succeeds("docker", "compose", "version")
        tool = ["docker", "compose"] if plugin else ["docker-compose"]
        extra = {"PROGRAM": program, "ACTORMPI_SECRET": secrets.token_hex()}
        return output(*tool, *arguments, cwd=self.folder, env=self.environment | extra)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    if not succeeds("docker", "info"):
        pytest.skip("needs a Docker engine")
    if sys.version_info[:2] != BASE_PYTHON:
        pytest.skip("the modules built here do not fit the stand-in base image's Python 3.11")
    if not succeeds("docker", "image", "inspect", BASE):
        make_base(tmp_path_factory.mktemp("base"))
    context = tmp_path_factory.mktemp("context")
    for name in ("Dockerfile", ".dockerignore"):
        shutil.copy(ROOT / name, context)
    shutil.copytree(ROOT / "examples", context / "examples")
    shutil.copy(Path(__file__).with_name("until_lost.py"), context / "examples")
    make_wheels(context / "wheels")
    demo = Demo(context)
    demo.compose("build")
    # The first stage gets a name too, so that it can be removed.
    stage = ["--target=build", "--build-arg=BASE", "--build-arg=WHEELS", f"--tag={PROJECT}:build"]
    output("docker", "build", *stage, context, env=demo.environment)
    yield demo
    demo.compose("down", "--timeout=0")
    output("docker", "image", "rm", PROJECT, f"{PROJECT}:build")


@pytest.fixture
def running(demo):
    """Three containers whose ranks are talking, by their first rank."""
    demo.compose("up", "--detach", "--force-recreate", program="examples/until_lost.py")
    containers = {}
    for container in demo.compose("ps", "--all", "--quiet").split():
        follow = ["docker", "logs", "--follow", container]
        with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as log:
            line = next(line for line in log.stdout if "running as" in line)
            log.terminate()
        containers[int(line.split()[-1]) // 2 * 2] = container
    return containers


def ending(container):
    code = int(output("docker", "wait", container, timeout=60))
    log = subprocess.run(["docker", "logs", container], capture_output=True, text=True)
    return code, log.stdout + log.stderr


def test_one_command_runs_the_heat_solver_and_the_tour(demo):
    done = demo.run()
    assert done.returncode == 0, done.stdout
    assert "tour complete: 6 ranks on 3 hosts" in done.stdout
    assert output("docker", "ps", "--all", "--quiet", f"--filter=name={PROJECT}") == ""


def test_the_command_returns_the_code_of_a_job_that_fails(demo):
    done = demo.run("sh -c 'exit 7'")
    assert done.returncode == 7, done.stdout


def test_the_image_does_not_run_as_root(demo):
    assert output("docker", "run", "--rm", "--network=none", PROJECT, "id", "-u") == "10001\n"


def test_64_processes_run_in_a_default_container(demo):
    command = ["actormpi", "run", "-n", "64", "examples/sample_sort.py"]
    assert "Sorted" in output("docker", "run", "--rm", "--network=none", PROJECT, *command)


@pytest.mark.parametrize("fault", ["kill", "cut"])
def test_a_lost_container_fails_the_others_and_is_named(running, fault):
    assert sorted(running) == [0, 2, 4]
    victim = running.pop(4)
    if fault == "kill":
        output("docker", "kill", victim)
    else:
        output("docker", "network", "disconnect", f"{PROJECT}_default", victim)
    codes, logs = zip(*map(ending, running.values()), strict=True)
    assert 0 not in codes
    assert all("RankFailedError" in log for log in logs), logs
    assert re.search("lost rank [45]", "".join(logs)), logs
    assert ending(victim)[0] != 0
