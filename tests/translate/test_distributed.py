"""Two local processes, translated, train as one torch process does on both halves of the batch."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import torch

MODEL = """
def build():
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3), torch.nn.Tanh())
    model[0].weight.data.copy_(torch.arange(6.0).view(3, 2).sin())
    model[0].bias.data.fill_(0.1)
    return model, torch.arange(16.0).view(8, 2).cos()

def train(model, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        loss = (model(x) - 0.5).pow(2).mean()
        loss.backward()
        optimizer.step()
    return loss.detach()
"""
SCRIPT = f"""
import json, sys, torch
import torch.distributed as dist
{MODEL}
def main(rank, port):
    dist.init_process_group("gloo", init_method=f"tcp://127.0.0.1:{{port}}", rank=rank, world_size=2)
    model, x = build()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.SyncBatchNorm.convert_sync_batchnorm(model))
    loss = train(model, x[list(torch.utils.data.distributed.DistributedSampler(x, shuffle=False))])
    dist.all_reduce(loss, dist.ReduceOp.SUM)
    if dist.get_rank() == 0:
        with open("result.json", "w") as file:
            json.dump([loss.item() / 2, model.module[0].weight.tolist(), model.module[1].running_var.tolist()], file)
    dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(main, args=(sys.argv[1],), nprocs=2)
"""


def test_two_processes_train_as_one(project, tmp_path):
    out = project(script=SCRIPT).save(tmp_path / "out")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    command = [sys.executable, "script.py", str(port)]
    done = subprocess.run(command, cwd=out, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    names = {"torch": torch}
    exec(MODEL, names)
    model, x = names["build"]()
    expected = [names["train"](model, x), model[0].weight.detach(), model[1].running_var]
    for ours, theirs in zip(json.loads((out / "result.json").read_text()), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
