"""Plain DDP with checkpoints. Stop it at any time, and start it again on any number of ranks:

torchrun --nproc-per-node 2 examples/recipes/ddp.py corpus checkpoints
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from toy import EPOCHS, Model, error_sums, make_loaders, report, report_validation

store, folder = sys.argv[1], Path(sys.argv[2])
dist.init_process_group("gloo")  # "nccl" on GPUs
model = torch.nn.parallel.DistributedDataParallel(Model())
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader, validation = make_loaders(store)  # they take their rank and world size from torch.distributed

checkpoint = folder / "last.pt"
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    loader.load_state_dict(saved["loader"])

while loader.epoch < EPOCHS:
    for batch in loader:
        report(loader, batch["id"])
        optimizer.zero_grad()
        model(batch["audio"], batch["audio_lens"]).mean().backward()
        optimizer.step()
        if dist.get_rank() == 0:  # the loader's state is the same on every rank
            folder.mkdir(exist_ok=True)
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state | {"loader": loader.state_dict()}, folder / "next.pt")
            os.replace(folder / "next.pt", checkpoint)
    sums = sum(error_sums(model, batch) for batch in validation)
    dist.all_reduce(sums)
    report_validation(model.module, *sums)
del model  # or it would hold the last reference to the group, and gloo could hang at exit
dist.destroy_process_group()
