"""Train on packs of audio tokens and text. Kill it at any time, and start it again on any number of ranks:

torchrun --nproc-per-node 2 examples/speech_lm/train.py corpus checkpoints
"""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from model import LENGTH, Model, add_tokens

import audiolake as al

HELD_OUT = "md5(id) < '2'"  # an eighth of the clips


def make_loaders(store: str) -> tuple[al.Loader, al.Loader]:
    corpus = al.open(store).filter("text IS NOT NULL")
    loader = al.Loader(
        corpus.filter(f"NOT {HELD_OUT}"),
        batching=al.Pack(2048, length=LENGTH, join=["tokens"]),
        columns=["codes", "text"],  # so no audio is read
        transform=add_tokens,
    )
    return loader, loader.validation(corpus.filter(HELD_OUT), transform=add_tokens)


def train_step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, batch: dict) -> float:
    losses = model(batch["tokens"], batch["cu_seqlens"])
    tokens = torch.tensor(len(losses))
    dist.all_reduce(tokens)  # an epoch's last packs are smaller, and every token is to count alike
    optimizer.zero_grad()
    (losses.sum() * dist.get_world_size() / tokens).backward()
    optimizer.step()
    return losses.mean().item()


@torch.no_grad()
def held_out_loss(model: Model, validation: al.Loader) -> float:
    sums = torch.zeros(2)
    for batch in validation:
        losses = model(batch["tokens"], batch["cu_seqlens"])
        sums += torch.tensor([losses.sum(), len(losses)])
    dist.all_reduce(sums)
    return (sums[0] / sums[1]).item()


def report(**fields: object) -> None:
    os.write(1, json.dumps(fields).encode() + b"\n")  # one write, so that the ranks' lines stay whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", help="made by prepare.py")
    parser.add_argument("checkpoints", type=Path, help="a folder")
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
    loader, validation = make_loaders(arguments.store)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    arguments.checkpoints.mkdir(exist_ok=True)
    last, unfinished = arguments.checkpoints / "last.pt", arguments.checkpoints / "next.pt"
    if last.exists():
        for name, state in torch.load(last).items():
            parts[name].load_state_dict(state)

    while loader.epoch < arguments.epochs:
        for batch in loader:
            loss = train_step(model, optimizer, batch)
            report(step=loader.step, epoch=loader.epoch, loss=round(loss, 3), ids=batch["id"])
            if dist.get_rank() == 0:  # the loader's state is the same on every rank
                torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
                os.replace(unfinished, last)
        loss = held_out_loss(model.module, validation)
        if dist.get_rank() == 0:
            report(epochs_done=loader.epoch, held_out_loss=round(loss, 3))
    del model, parts  # or they would hold the last reference to the group, and gloo could hang at exit
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
