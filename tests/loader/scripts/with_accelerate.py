"""Trains for two epochs under Accelerate, and reports the samples that this rank saw in each."""

import torch
from accelerate import Accelerator
from harness import numbers, open_set, report

loader = open_set().pytorch_dataloader(batch_size=4, shuffle=True)
accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(3, 1)
model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 1e-6), loader)
epochs = []
for _ in range(2):
    epochs.append([])
    for batch in loader:
        accelerator.backward(model(batch[0].float().mean((2, 3))).square().mean())
        optimizer.step()
        optimizer.zero_grad()
        epochs[-1] += numbers(batch)
report(epochs, accelerator.process_index)
accelerator.wait_for_everyone()
accelerator.end_training()
