"""Starts scripts as the ranks of a gloo group, by forking a process that has imported the trainers once.

Each line of the input is a job. The ranks print to the output, and a last line gives their exit codes.
"""

import gc
import importlib
import json
import multiprocessing
import os
import runpy
import signal
import socket
import sys
from multiprocessing.connection import wait
from pathlib import Path

import torch.distributed

# audiolake is not among these, since its libraries do not work after a fork.
SLOW_IMPORTS = [
    "torch._dynamo",
    "lightning",
    "accelerate",
    "transformers.trainer",
    "torchdata.stateful_dataloader",
]
# A script's globals, until its rank ends. Freeing a DDP model joins gloo's threads while it holds the GIL,
# which one of them may be waiting for.
KEPT = []


def kill_at(step):
    """Make every rank die by SIGKILL when it has its batch of that step."""
    toy = importlib.import_module("toy")
    report = toy.report

    def report_or_die(loader, ids):
        if loader.step == step:
            torch.distributed.barrier()  # so the checkpoint of the step before is whole
            os.kill(os.getpid(), signal.SIGKILL)
        report(loader, ids)

    toy.report = report_or_die


def kill_in_loader(step):
    """The same for a script that does not use `toy`."""
    from audiolake import Loader

    batches = Loader.__iter__

    def yield_or_die(loader):
        for batch in batches(loader):
            if loader.shuffle and loader.step == step:
                torch.distributed.barrier()
                os.kill(os.getpid(), signal.SIGKILL)
            yield batch

    Loader.__iter__ = yield_or_die


def run_rank(job, rank, port):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    os.environ.update(WORLD_SIZE=str(job["ranks"]), LOCAL_WORLD_SIZE=str(job["ranks"]))
    sys.argv = job["command"]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    if job["kill_at"]:
        kill = kill_at if Path(sys.argv[0]).with_name("toy.py").exists() else kill_in_loader
        kill(job["kill_at"])
    KEPT.append(runpy.run_path(sys.argv[0], run_name="__main__"))


def run(job):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(job, rank, port)) for rank in range(job["ranks"])]
    for process in ranks:
        process.start()
    while running := [process for process in ranks if process.is_alive()]:
        if any(process.exitcode == 1 for process in ranks):  # the others may wait for it for ever
            for process in running:
                process.kill()
        wait([process.sentinel for process in running], timeout=1)
    return [process.exitcode for process in ranks]


if __name__ == "__main__":
    gc.disable()  # or each rank would walk through, and so copy, all that was imported
    for name in SLOW_IMPORTS:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    for line in sys.stdin:
        print(json.dumps({"exit_codes": run(json.loads(line))}), flush=True)
