"""Train a torch model on several ranks, each with its own share of every batch.

A hook starts to sum each gradient as soon as autograd has it, so the sums go on during the rest
of the backward pass. Rank 0 then checks the model against one that it has trained alone.
Run it with `actormpi run -n 4 examples/training/data_parallel.py`.
"""

import torch

import actormpi as mpi

INPUTS, HIDDEN, ROWS_PER_RANK, STEPS, RATE = 32, 256, 16, 40, 0.05


def new_model(seed: int) -> torch.nn.Module:
    torch.manual_seed(seed)
    layers = [torch.nn.Linear(INPUTS, HIDDEN), torch.nn.Tanh(), torch.nn.Linear(HIDDEN, HIDDEN)]
    return torch.nn.Sequential(*layers, torch.nn.Tanh(), torch.nn.Linear(HIDDEN, 1))


def batch(step: int, ranks: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(step)
    return torch.randn(ranks * ROWS_PER_RANK, INPUTS, generator=generator)


def loss(model: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.mse_loss(model(x), torch.tanh(x[:, :1] - x[:, 1:2]))


async def train(comm: mpi.Comm) -> torch.nn.Module:
    model = new_model(seed=comm.rank)
    state = model.state_dict()
    await comm.bcast(state, out=state)  # All ranks start from rank 0's weights.

    # Autograd visits the parameters in the same order on every rank, as collectives require.
    sums: list[mpi.Request[torch.Tensor]] = []
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(
            lambda parameter: sums.append(comm.iallreduce(parameter.grad, out=parameter.grad))
        )

    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for step in range(STEPS):
        share = batch(step, comm.size).chunk(comm.size)[comm.rank]
        optimizer.zero_grad()
        (loss(model, share) / comm.size).backward()
        await mpi.waitall(sums)
        sums.clear()
        optimizer.step()
    return model


def train_alone(ranks: int) -> torch.nn.Module:
    model = new_model(seed=0)
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for step in range(STEPS):
        optimizer.zero_grad()
        loss(model, batch(step, ranks)).backward()
        optimizer.step()
    return model


async def main(comm: mpi.Comm) -> None:
    model = await train(comm)
    if comm.rank == 0:
        torch.testing.assert_close(model.state_dict(), train_alone(comm.size).state_dict())
        unseen = batch(STEPS, comm.size)
        before, after = loss(new_model(seed=0), unseen).item(), loss(model, unseen).item()
        assert after < before / 2
        print(f"The loss fell from {before:.3f} to {after:.3f}, as it does in one process")


if __name__ == "__main__":
    mpi.run(main)
