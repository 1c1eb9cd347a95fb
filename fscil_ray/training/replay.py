"""A training step as a CUDA graph: recorded once, then replayed without Python or launches."""

import pickle
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from fscil_ray.errors import JobError, describe, is_card_error
from fscil_ray.training.objective import Batch, Terms
from fscil_ray.training.step import Step

WARM_UP_STEPS = 2  # these compile, choose cuDNN's kernels and make the optimiser's state
TOLERANCE = 0.05  # of the update's length: far above rounding, and far below a wrong batch


class ReplayedStep:
    """Stands in for a step on a card. One that a recording cannot repeat stays a plain step."""

    def __init__(self, step: Step, say: Callable[[str], None]) -> None:
        self.step, self.say, self.device = step, say, step.worker.device
        self.stream = torch.cuda.Stream(self.device)  # CUDA cannot record the default stream
        self.warm_ups_left, self.given_up = WARM_UP_STEPS, False
        self.graph: torch.cuda.CUDAGraph | None = None
        self.recorded_attributes: list[object] = []

    def __call__(self, batch: Batch) -> Terms:
        if self.graph:
            for recorded, new in zip(self.inputs.tensors(), batch.tensors(), strict=True):
                recorded.copy_(new)
            self.graph.replay()
            return self.terms
        if self.given_up:
            return self.step(batch)
        with self._on_own_stream():
            if self.warm_ups_left:
                self.warm_ups_left -= 1
                return self.step(batch)
            rewind = self._bookmark(batch)
            try:
                return self._record(batch, rewind)
            except Exception as error:
                if is_card_error(error) and "captur" not in str(error):
                    raise
                self.say(f"Training goes on without a CUDA graph ({describe(error)}).")
            # Only here has the error let go of the failed step's tensors.
            self.given_up = True
            rewind()
        self.close()
        return self.step(batch)

    def end_epoch(self) -> None:
        """Records anew if the objective has changed something that a replay would not notice."""
        if self.graph and _attributes(self.step.model) != self.recorded_attributes:
            self.close()

    def close(self) -> None:
        """Gives the graph's memory back."""
        self.graph = None
        self.terms: Terms = {}
        self.step.optimiser.zero_grad()
        torch.cuda.empty_cache()

    def _record(self, batch: Batch, rewind: Callable[[], None]) -> Terms:
        """Takes the step plainly, and then again as a graph, and compares the two."""
        step, before = self.step, self._weights()
        attributes, host_draws = _attributes(step.model), _host_random_state()
        with _refusing_to_wait():  # far safer to find out here than in the middle of a recording
            step(batch)
        if _attributes(step.model) != attributes or _host_random_state() != host_draws:
            raise JobError("its step changes an attribute, or draws random numbers on the CPU")
        expected = self._weights() - before

        rewind()
        step.optimiser.zero_grad()
        self.inputs: Batch = deepcopy(
            batch, {id(batch.generator): batch.generator}
        )  # but for its generator
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(batch.generator)
        with (
            _capturable(step.optimiser),
            # Other threads pin the next batches meanwhile, which the default mode would forbid.
            torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"),
        ):
            terms = step(self.inputs)

        rewind()
        graph.replay()
        if (self._weights() - before - expected).norm() > TOLERANCE * expected.norm():
            raise JobError("its result differs from the plain step's")
        self.graph, self.terms, self.recorded_attributes = graph, terms, attributes
        return terms

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """Also puts the usual stream back after a failed recording, which torch does not."""
        usual = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(usual)
        with torch.cuda.stream(self.stream):
            yield
        usual.wait_stream(self.stream)

    def _weights(self) -> Tensor:
        trained = (w for group in self.step.optimiser.param_groups for w in group["params"])
        return parameters_to_vector(weight.detach().contiguous() for weight in trained)

    def _bookmark(self, batch: Batch) -> Callable[[], None]:
        """Returns a function that puts everything that a step changes back, in place."""
        model, scaler = self.step.model, self.step.scaler
        momenta = (m for state in self.step.optimiser.state.values() for m in state.values())
        tensors = chain(model.parameters(), model.buffers(), momenta)
        saved = [(live.detach(), live.detach().clone()) for live in tensors if live is not None]
        dropout = torch.cuda.default_generators[self.device.index]
        draws = [(generator, generator.get_state()) for generator in (batch.generator, dropout)]
        loss_scale = scaler.state_dict()

        def rewind() -> None:
            for live, copy in saved:
                live.copy_(copy)
            for generator, state in draws:
                generator.set_state(state)
            scaler.load_state_dict(loss_scale)

        return rewind


def _attributes(model: nn.Module) -> list[object]:
    """What a recording fixes: each layer's plain numbers, and the addresses of its tensors."""
    plain = (value for module in model.modules() for value in vars(module).values())
    return [
        value.data_ptr() if isinstance(value, Tensor) else value
        for value in chain(plain, model.parameters(), model.buffers())
        if isinstance(value, Tensor | int | float | str)
    ]


def _host_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Makes whatever would wait for the card raise an error."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@contextmanager
def _capturable(optimiser: torch.optim.Optimizer) -> Iterator[None]:
    """AdamW insists on this flag in a recording, and warns about it anywhere else."""
    groups = [group for group in optimiser.param_groups if "capturable" in group]
    for group in groups:
        group["capturable"] = True
    try:
        yield
    finally:
        for group in groups:
            group["capturable"] = False
