"""An ordinary data-parallel training script, which knows nothing of etgraph. Rank 1 is slow to load its batches."""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __len__(self):
        return 8 * 4

    def __getitem__(self, index):
        time.sleep(0.05 * dist.get_rank())
        return torch.randn(64)


dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in DataLoader(Rows(), batch_size=4):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
# Gloo aborts the process now and then if Python exits while a worker is still releasing the last gradients.
dist.barrier()
time.sleep(0.2)
dist.destroy_process_group()
