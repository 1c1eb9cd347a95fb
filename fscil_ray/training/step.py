"""One step of training: the losses, their gradient and the update."""

import torch
from torch import nn

from fscil_ray.training.objective import Batch, Terms
from fscil_ray.training.worker import Worker

# Torch's own 65,536 would overflow at first, and so skip much of a session of a few steps.
FIRST_LOSS_SCALE = 1024.0


class Step:
    """`scaled` is for fp16, whose small gradients vanish unless the loss is scaled up."""

    def __init__(
        self, model: nn.Module, optimiser: torch.optim.Optimizer, worker: Worker, scaled: bool
    ) -> None:
        self.model, self.optimiser, self.worker = model, optimiser, worker
        self.in_parallel = model  # or DDP's wrapper of it
        self.scaler = torch.GradScaler(worker.device.type, FIRST_LOSS_SCALE, enabled=scaled)
        # A CUDA graph would keep a number for ever, but reads a tensor anew in each replay.
        self._rates = [torch.zeros((), device=worker.device) for _ in optimiser.param_groups]
        if scaled:
            _start_at_rest(optimiser)

    def set_rate(self, rate: float) -> None:
        on_card = self.worker.device.type == "cuda"
        for group, tensor in zip(self.optimiser.param_groups, self._rates, strict=True):
            own = group["factor"] * rate
            group["lr"] = tensor.fill_(own) if on_card else own

    def __call__(self, batch: Batch) -> Terms:
        """Returns this worker's share of each term's mean over the global batch."""
        share = len(batch.labels) / batch.global_size
        self.optimiser.zero_grad()
        terms = self.in_parallel(batch)
        loss = terms["loss"] * (share * self.worker.count)  # DDP averages over the workers
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return {name: value.detach() * share for name, value in terms.items()}


def _start_at_rest(optimiser: torch.optim.Optimizer) -> None:
    """Fused SGD leaves its momentum uninitialised if the scaler skips the very first step."""
    for group in optimiser.param_groups:
        for weight in group["params"] if group.get("momentum") else ():
            optimiser.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
