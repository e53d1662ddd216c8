"""What the recipes share: a stand-in model, the loader's settings, and a line for each batch."""

import json
import os

import torch

import audiolake as al

EPOCHS = 2


class Model(torch.nn.Linear):
    """Predicts a clip's length from its level, and returns the loss."""

    def __init__(self) -> None:
        super().__init__(1, 1)

    def forward(self, batch: dict) -> torch.Tensor:
        guess = super().forward(batch["audio"].std(dim=1, keepdim=True))[:, 0]
        return torch.nn.functional.l1_loss(guess, batch["audio_lens"] / 16000)


def make_loader(store: str) -> al.Loader:
    return al.Loader(al.open(store), max_duration=30, sample_rate=16000, columns=["audio"], num_workers=2)


def report(loader: al.Loader, batch: dict) -> None:
    line = {"step": loader.step, "epoch": loader.epoch, "rank": loader.rank, "ids": batch["id"]}
    os.write(1, json.dumps(line).encode() + b"\n")  # one write, so that the ranks' lines stay whole
