"""The code that the workers of `test_workers` run. As a module, it saves each case's first step."""

import os
import sys
from pathlib import Path

import psutil
import torch
from safetensors.torch import save_file

from socialrec.core.errors import SocialrecError
from socialrec.core.files import write_json
from socialrec.core.protocols import FitContext
from socialrec.core.sections import TrainConfig
from socialrec.nn.distributed import SINGLE_PROCESS, DistributedContext
from socialrec.testing.synthetic_data import make_biased_ratings
from socialrec.training.loop import run_training_loop
from socialrec.training.trainer import Objective, Trainer
from socialrec.workflow.workers import join_process_group
from tests.specs import create_fast_spec

CASES = {
    "sr-bs": ("sr-bs", 101),
    "sr-bs, ranking": ("sr-bs", 101),
    "diffnet": ("diffnet", 101),
    "neumf, fewer rows than workers": ("neumf", 1),
    "sr-bs-plus": ("sr-bs-plus", 101),
    "ghscf": ("ghscf", 101),
    "s4rec": ("s4rec", 101),
    "consisrec": ("consisrec", 101),
    "sreps": ("sreps", 101),
}


def take_first_step(case, distributed=SINGLE_PROCESS):
    """Return its loss, the magnitudes of its gradients, and the weights after it."""
    name, batch_size = CASES[case]
    objective = "ranking" if case.endswith("ranking") else "rating"
    spec = create_fast_spec(name, batch_size=batch_size, objective=objective)
    model = spec.create_model(make_biased_ratings()[0])
    model = getattr(model, "rating_model", model)
    model.selected_hyperparameters = {"user_penalty": 4, "item_penalty": 4}
    trainer = Trainer(model.create_objective(), spec.train, distributed)
    loss = next(trainer.iterate_steps(1))
    squares = enumerate(trainer.optimizer.squares)
    gradients = {f"gradient {index}": square.sqrt() * 10 for index, square in squares}
    weights = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    return {"loss": distributed.reduce_sum(loss), **gradients, **weights}


def train_with_own_checkpoint_name(rank, world_size, directory):
    """Return the message of the error, or None. The last rank's name differs from the others'."""
    layer, path = torch.nn.Linear(1, 1), Path(directory, f"checkpoint {rank == world_size - 1}")
    objective = Objective(layer, 4, lambda rows, step: layer.weight.sum())
    context = FitContext(checkpoint_path=path, rank=rank, world_size=world_size)
    try:
        run_training_loop(objective, TrainConfig(epochs=1), context)
    except SocialrecError as error:
        return str(error)


def raise_in_last_worker(error):
    """The other workers wait for it in a collective operation."""
    with join_process_group("cpu") as (rank, world_size):
        if rank == world_size - 1:
            raise error
        torch.distributed.barrier()


def exit_in_last_worker():
    with join_process_group("cpu") as (rank, world_size):
        if rank == world_size - 1:
            os._exit(1)
        torch.distributed.barrier()


if __name__ == "__main__":
    with join_process_group("cpu") as (rank, world_size):
        for case in CASES:
            tensors = take_first_step(case, DistributedContext(rank, world_size))
            save_file(tensors, f"{sys.argv[1]}/{case} {rank}")
        message = train_with_own_checkpoint_name(rank, world_size, sys.argv[1])
        write_json(Path(sys.argv[1], f"error {rank}"), message)
        processes = psutil.Process(), psutil.Process().parent()
        sockets = (socket for process in processes for socket in process.net_connections())
        addresses = [socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN]
        write_json(Path(sys.argv[1], f"addresses {rank}"), addresses)
