"""A training step as a CUDA graph: recorded once, then replayed without Python or launches."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from fscil_ray.errors import describe
from fscil_ray.training.objective import Batch, Terms

WARM_UP_STEPS = 2  # these compile, choose cuDNN's kernels and make the optimiser's state
TOLERANCE = 0.05  # of the update's length: far above rounding, and far below a wrong batch


class ReplayedStep:
    """Stands in for `step`. A recording that does not repeat the plain step is given up."""

    def __init__(
        self,
        step: Callable[[Batch], Terms],
        model: nn.Module,
        optimiser: torch.optim.Optimizer,
        say: Callable[[str], None],
    ) -> None:
        self.step, self.model, self.optimiser, self.say = step, model, optimiser, say
        self.plain_steps: float = WARM_UP_STEPS
        self.recorded_lr: float | None = None
        self.replay: Callable[[], Terms] | None = None

    def __call__(self, batch: Batch) -> Terms:
        if self.plain_steps:
            self.plain_steps -= 1
            return self.step(batch)
        if self.replay is None or self.optimiser.param_groups[0]["lr"] != self.recorded_lr:
            return self._record(batch)
        self.inputs.images.copy_(batch.images)
        self.inputs.labels.copy_(batch.labels)
        return self.replay()

    def _record(self, batch: Batch) -> Terms:
        """The rate is part of a recording, so each of a schedule's few rates gets its own."""
        self.replay, self.recorded_lr = None, self.optimiser.param_groups[0]["lr"]
        self.inputs: Batch = replace(
            batch, images=batch.images.clone(), labels=batch.labels.clone()
        )
        rewind, before = self._bookmark(batch), self._weights()
        self.step(batch)
        expected = self._weights() - before
        try:
            rewind()
            self.optimiser.zero_grad()
            replay = record(lambda: self.step(self.inputs), batch.generator)
            rewind()
            terms = replay()
            if (self._weights() - before - expected).norm() > TOLERANCE * expected.norm():
                raise RuntimeError("its result differs from the plain step's")
        except RuntimeError as error:
            self.say(f"Training goes on without a CUDA graph ({describe(error)}).")
            self.plain_steps = float("inf")
            rewind()
            return self.step(batch)
        self.replay = replay
        return terms

    def _weights(self) -> Tensor:
        trained = self.optimiser.param_groups[0]["params"]
        return parameters_to_vector(weight.detach().contiguous() for weight in trained)

    def _bookmark(self, batch: Batch) -> Callable[[], None]:
        """Returns a function that puts everything that a step changes back, in place."""
        momenta = (m for state in self.optimiser.state.values() for m in state.values())
        live = [
            t.detach() for t in chain(self.model.state_dict().values(), momenta) if t is not None
        ]
        device = batch.images.device
        is_cuda = device.type == "cuda"
        dropout = (
            torch.cuda.default_generators[device.index] if is_cuda else torch.default_generator
        )
        saved = [tensor.clone() for tensor in live]
        streams = [(generator, generator.get_state()) for generator in (batch.generator, dropout)]

        def rewind() -> None:
            torch._foreach_copy_(live, saved)
            for generator, state in streams:
                generator.set_state(state)

        return rewind


def record(action: Callable[[], Terms], generator: torch.Generator) -> Callable[[], Terms]:
    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(generator)
    # Other threads pin the next batches meanwhile, which the default mode would forbid.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        terms = action()

    def replay() -> Terms:
        graph.replay()
        return terms

    return replay
