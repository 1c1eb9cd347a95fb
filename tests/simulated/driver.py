"""What `torch.cuda` answers on a simulated machine."""

import json
import os
import sys
import threading
import time
import warnings
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import torch

from tests.simulated import uses_of_cards
from tests.simulated.tensors import (
    CardGenerator,
    HostGenerator,
    Kernels,
    Placements,
    Rules,
    names_a_card,
    replay,
)

KERNELS = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]  # of a build for CUDA 13
TOO_OLD = "The NVIDIA driver on your system is too old (found version 12040)."
ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered"


class Stream:
    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        pass


class Thread(threading.local):
    card, stream, rules = 0, Stream(), None


class AnyGenerator(type):
    """Stands in for the class `torch.Generator`."""

    def __instancecheck__(cls, value):
        return isinstance(value, HostGenerator)

    def __call__(cls, device="cpu"):
        return CardGenerator() if names_a_card(device) else HostGenerator()

    def __or__(cls, other):
        return HostGenerator | other

    __ror__ = __or__


class Driver(ExitStack):
    """Inside its `with` block, this process has the machine's cards."""

    def __init__(self, machine):
        super().__init__()
        self.machine, self.placements, self.thread = machine, Placements(), Thread()
        self.share, self.is_noted, self.dead = 1.0, False, None
        self.launched, self.watching, self.capturing = None, None, False
        self.recordings = self.replays = self.outer_products = 0
        self.half_types = set()

    def __enter__(self):
        answers = {name: getattr(self, name) for name in dir(self) if name.startswith("cuda_")}
        cuda = {name.removeprefix("cuda_"): answer for name, answer in answers.items()}
        quiet = ("_lazy_init", "synchronize", "empty_cache")
        cuda |= dict.fromkeys(quiet, lambda *_: None) | {"Stream": Stream}
        cuda["default_generators"] = (torch.default_generator,) * len(self.machine.capabilities)
        self._autocast, self._join = torch.autocast, torch.distributed.init_process_group
        self._group = torch.optim.Optimizer._group_tensors_by_device_and_dtype
        stream = SimpleNamespace(is_capturing=self.cuda_is_current_stream_capturing)
        for patch in (
            mock.patch.multiple(torch.cuda, **cuda),
            mock.patch.multiple(
                torch, Generator=AnyGenerator("Generator", (), {}), autocast=self._half
            ),
            mock.patch.object(torch.accelerator, "current_stream", lambda: stream),
            mock.patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor),
            mock.patch.object(torch.distributed, "init_process_group", self._join_without_nccl),
            mock.patch.object(
                torch.optim.Optimizer, "_group_tensors_by_device_and_dtype", self._grouped
            ),
        ):
            self.enter_context(patch)
        return self

    # What the rules for tensors ask.

    def number_of(self, device):
        if not names_a_card(device):
            return None
        return self.thread.card if (index := torch.device(device).index) is None else index

    def put(self, values, card):
        if not self.is_noted:
            self.is_noted = True
            self._note_use(card)
        limit = min(self.share * self.machine.memory, self.machine.free or self.machine.memory)
        return self.placements.put(values, card, limit)

    @contextmanager
    def launching(self, name, args):
        if name == "conv2d" and len(args[0]) == self.machine.fatal_rows:
            self.dead = ILLEGAL_ACCESS
        if self.dead:
            raise RuntimeError(self.dead)
        before, self.launched = self.launched, name
        try:
            yield
        finally:
            self.launched = before

    def wait(self):
        if self.capturing:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        if self.watching:
            raise RuntimeError("called a synchronizing CUDA operation")

    # Each of these stands in for the function of torch.cuda that its name ends in.

    @cached_property
    def visible(self):
        """CUDA reads the variable once, and never again."""
        return self._listed()

    def _listed(self):
        everything = ",".join(map(str, range(len(self.machine.capabilities))))
        listed = os.environ.get("CUDA_VISIBLE_DEVICES", everything)
        return [int(number) for number in listed.split(",") if number]

    def cuda_is_available(self):
        if self.machine.old_driver:
            warnings.warn(f"CUDA initialization: {TOO_OLD}", stacklevel=1)
        return bool(self.visible) and not self.machine.old_driver

    def cuda_device_count(self):
        return len(vars(self).get("visible", self._listed()))

    def cuda_get_arch_list(self):
        return KERNELS

    def cuda_get_device_properties(self, device):
        if self.machine.old_driver:
            raise RuntimeError(TOO_OLD)
        number = device if isinstance(device, int) else self.number_of(device)
        major, minor = divmod(capability := self.machine.capabilities[self.visible[number]], 10)
        name = f"simulated sm_{capability} card"
        return SimpleNamespace(
            name=name, major=major, minor=minor, total_memory=self.machine.memory
        )

    def cuda_current_device(self):
        return self.thread.card

    def cuda_set_device(self, device):
        self.thread.card = device if isinstance(device, int) else self.number_of(device)
        if self.machine.capabilities[self.visible[self.thread.card]] < 75:
            self.dead = "CUDA error: no kernel image is available for execution on the device"
        self.is_noted = False
        if self.thread.rules is None:  # torch keeps its modes for each thread
            self.thread.rules = self.enter_context(Rules(self))

    def cuda_set_per_process_memory_fraction(self, fraction, device=None):
        self.share = fraction

    def cuda_get_per_process_memory_fraction(self, device=None):
        return self.share

    def cuda_memory_allocated(self, device=None):
        return self.placements.held

    def cuda_max_memory_allocated(self, device=None):
        return self.placements.peak

    def cuda_reset_peak_memory_stats(self, device=None):
        self.placements.peak = self.placements.held

    def cuda_mem_get_info(self, device=None):
        return self.machine.memory - self.placements.held, self.machine.memory

    def cuda_get_sync_debug_mode(self):
        return 2 if self.watching else 0

    def cuda_set_sync_debug_mode(self, mode):
        if self.watching:
            self.watching.__exit__(None, None, None)
        self.watching = Kernels(self).__enter__() if mode in (2, "error") else None

    def cuda_current_stream(self, device=None):
        return self.thread.stream

    def cuda_is_current_stream_capturing(self):
        return self.capturing

    @contextmanager
    def cuda_stream(self, stream):
        before, self.thread.stream = self.thread.stream, stream
        try:
            yield
        finally:
            self.thread.stream = before

    def cuda_CUDAGraph(self):
        def register_generator_state(generator):
            assert isinstance(generator, CardGenerator)

        def replay_tape():
            self.replays += 1
            replay([] if self.machine.broken_graphs == "wrong" else tape)

        tape = []
        return SimpleNamespace(
            tape=tape, replay=replay_tape, register_generator_state=register_generator_state
        )

    @contextmanager
    def cuda_graph(self, graph, stream, capture_error_mode):
        """As torch's own does, it leaves its stream current if the recording fails."""
        assert stream is not Thread.stream
        before, self.thread.stream, self.capturing = self.thread.stream, stream, True
        try:
            with Kernels(self, graph.tape):
                yield
            if self.machine.broken_graphs == "fatal":
                self.dead = "Offset increment outside graph capture encountered unexpectedly."
            if self.machine.broken_graphs in ("refused", "fatal"):
                self.wait()
        finally:
            self.capturing = False
        self.thread.stream, self.recordings = before, self.recordings + 1

    # The rest of torch.

    def _half(self, device_type, dtype=None, **options):
        if device_type == "cuda":
            self.half_types.add(dtype)
        return self._autocast("cpu", dtype, **options)

    def _join_without_nccl(self, backend, **options):
        return self._join("gloo", **options)

    def _grouped(self, lists, with_indices=False):
        """An optimiser sorts its tensors by device in C++, where they are all on the CPU."""
        with torch._C.DisableTorchFunction():
            groups = self._group(lists, with_indices)
        return {(group[0][0][0].device, key[1]): group for key, group in groups.items()}

    def _note_use(self, card):
        """Notes which card this process uses, which Ray gave it, and who else is on that card."""
        if self.machine.ledger is None:
            return
        place = {"machine": self.machine.name, "card": self.visible[card]}
        ray = sys.modules.get("ray")
        in_worker = ray and ray.is_initialized() and ray.get_runtime_context().worker.mode == 1
        shares = {}
        for use in uses_of_cards(self.machine.ledger):
            with suppress(psutil.NoSuchProcess):
                if place.items() <= use.items() and psutil.Process(use["pid"]).status() != "zombie":
                    shares[use["pid"]] = use["share"]
        use = place | {
            "pid": os.getpid(),
            "title": " ".join(psutil.Process().cmdline()),
            "given": [int(number) for number in ray.get_gpu_ids()] if in_worker else None,
            "share": self.share,
            "shares_in_use": list((shares | {os.getpid(): self.share}).values()),
        }
        draft = Path(self.machine.ledger, f"{time.time_ns()}-{os.getpid()}.draft")
        draft.write_text(json.dumps(use))
        draft.rename(draft.with_suffix(".json"))
