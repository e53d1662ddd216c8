"""DDP with torchdata's StatefulDataLoader, for a trainer that is built around one:

torchrun --nproc-per-node 2 examples/recipes/with_torchdata.py corpus checkpoints
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torchdata.stateful_dataloader import StatefulDataLoader
from toy import EPOCHS, Model, error_sums, make_loaders, report, report_validation

store, folder = sys.argv[1], Path(sys.argv[2])
dist.init_process_group("gloo")  # "nccl" on GPUs
model = torch.nn.parallel.DistributedDataParallel(Model())
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader, validation = make_loaders(store)
batches = StatefulDataLoader(loader.to_torch(), batch_size=None)  # the workers are the Loader's own

checkpoint = folder / "last.pt"
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    batches.load_state_dict(saved["batches"])
    iter(batches)  # only now does it pass the state on, and `loader.epoch` is read below

while loader.epoch < EPOCHS:
    for batch in batches:
        report(loader, batch["id"])
        optimizer.zero_grad()
        model(batch["audio"], batch["audio_lens"]).mean().backward()
        optimizer.step()
        if dist.get_rank() == 0:  # the state is the same on every rank
            folder.mkdir(exist_ok=True)
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state | {"batches": batches.state_dict()}, folder / "next.pt")
            os.replace(folder / "next.pt", checkpoint)
    sums = sum(error_sums(model, batch) for batch in validation)
    dist.all_reduce(sums)
    report_validation(model.module, *sums)
del model  # or it would hold the last reference to the group, and gloo could hang at exit
dist.destroy_process_group()
