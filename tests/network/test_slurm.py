"""Steps of Slurm, from the variables that it sets. `slurm.sh` runs them on a real cluster."""

import os
import pty


def step(rank, size, **more):
    variables = {"PROCID": rank, "STEP_NUM_TASKS": size, "JOB_ID": os.getpid(), **more}
    return ["env", *(f"SLURM_{name}={value}" for name, value in variables.items())]


def test_rank_0_need_not_be_on_the_first_node(cluster, hosts):
    cluster.program("print(comm.rank, await comm.allreduce(1))")
    processes = [
        cluster.spawn(
            *hosts[node],
            *step(rank, 3, STEP_NODELIST="10.0.0.[1-2]"),
            f"SLURMD_NODENAME=10.0.0.{node + 1}",
            SECRET="a secret that is long enough",
        )
        for rank, node in enumerate([1, 0, 0])
    ]
    assert [cluster.output(process) for process in processes] == ["0 3", "1 3", "2 3"]


def test_a_program_started_at_the_prompt_of_an_interactive_step_is_alone(cluster):
    cluster.program("print(comm.size)")
    terminal, other_end = pty.openpty()

    def on_terminal(shell):
        script = f'exec 3<>{os.ttyname(other_end)}; {shell}; "$@"; exit $?'
        return ["setsid", "--wait", "bash", "-c", script, "bash"]

    with open(terminal), open(other_end):
        variables = {"PTY_PORT": 1, "STEP_NUM_NODES": 1}
        prompt = cluster.spawn(*step(0, 2, **variables), *on_terminal("set -m"))
        assert cluster.output(prompt) == "1"
        # `srun --pty ./script` is a job of all its tasks.
        first = cluster.spawn(*step(0, 2, **variables), *on_terminal("set +m"))
        second = cluster.spawn(*step(1, 2, **variables))
        assert [cluster.output(first), cluster.output(second)] == ["2", "2"]
