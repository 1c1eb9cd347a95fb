"""What a machine can compute on: the GPUs that this PyTorch can use, and their number formats."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from fscil_ray.config.schema import Device, Precision
from fscil_ray.errors import describe
from fscil_ray.training.compiling import missing_compiler

NumberFormat = Literal["fp32", "bf16", "fp16", "int8"]

CPU = torch.device("cpu")
CONTEXT_BYTES = 0.6e9  # what each process takes of a card before it holds any tensor
FIRST_WITH_BF16 = 80  # compute capabilities: Ampere
FIRST_WITH_FAST_FP16 = 70  # Volta
LAST_IN_CUDA_12_6 = 90  # Hopper
WHEELS = "pytorch.org/get-started/locally"


@dataclass(frozen=True)
class Cards:
    """A machine's usable GPUs. The memory and the format are those of the weakest."""

    ids: tuple[str, ...] = ()  # as CUDA_VISIBLE_DEVICES names them
    name: str = ""
    memory: float = 0
    number_format: NumberFormat = "fp32"  # the quickest
    first: int = 0  # as this process numbers them
    problem: str = ""  # why any other card is of no use, and what to do about it


@dataclass(frozen=True)
class Node:
    cpus: int
    memory: float
    gpus: int = 0  # that Ray hands out, if PyTorch can use them all
    cards: Cards = Cards()
    cpu_format: NumberFormat = "fp32"
    id: str = ""  # Ray's


def local_node(cpus: int = 1, memory: float = 0) -> Node:
    """Describes this machine, with the cores and memory that the caller may use of it."""
    cards = find_cards()
    # Emulated bf16 is slower than fp32.
    cpu_format: NumberFormat = "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
    return Node(cpus, memory, len(cards.ids), cards, cpu_format)


def find_cards() -> Cards:
    """Finds the usable GPUs. It never raises: one that cannot be used is only a `problem`."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            count = torch.cuda.device_count() if torch.cuda.is_available() else 0
            found = [torch.cuda.get_device_properties(number) for number in range(count)]
        except RuntimeError as error:
            return Cards(problem=f"CUDA does not start ({describe(error)}).")
        if not count and torch.cuda.device_count():  # counted by the driver's tools, not by CUDA
            return Cards(problem=_driver_problem([str(w.message) for w in caught or ()]))

    usable, problem = {}, ""
    for number, card in enumerate(found):
        if _has_kernels(capability := 10 * card.major + card.minor):
            usable[number] = card
        else:
            build = "for CUDA 12.6" if capability <= LAST_IN_CUDA_12_6 else "for a later CUDA"
            problem = (
                f"PyTorch {torch.__version__} has no code for the {card.name}. Install its build "
                f"{build}, from {WHEELS}."
            )
    if not usable:
        return Cards(problem=problem)
    smallest = min(usable.values(), key=lambda card: card.total_memory)
    oldest = min(10 * card.major + card.minor for card in usable.values())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = tuple(visible.split(",")[number] if visible else str(number) for number in usable)
    return Cards(ids, smallest.name, smallest.total_memory, _quickest(oldest), min(usable), problem)


def _driver_problem(complaints: list[str]) -> str:
    if not any("too old" in complaint for complaint in complaints):
        return f"CUDA does not start ({complaints[0] if complaints else 'it gives no reason'})."
    return (
        f"The NVIDIA driver is too old for PyTorch {torch.__version__}, which is built for CUDA "
        f"{torch.version.cuda}. Update the driver (CUDA 13 needs 580), or install PyTorch's build "
        f"for CUDA 12.6, from {WHEELS}."
    )


def _has_kernels(capability: int) -> bool:
    """Machine code (sm) also runs on later cards of its generation, and PTX (compute) on all."""
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(  # a ROCm build lists neither
        int(target) <= capability and (kind == "compute" or int(target) // 10 == capability // 10)
        for kind, target in built
    )


def _quickest(capability: int) -> NumberFormat:
    if capability >= FIRST_WITH_BF16:
        return "bf16"
    return "fp16" if capability >= FIRST_WITH_FAST_FP16 else "fp32"


def wants_gpu(device: Device, nodes: Sequence[Node]) -> bool:
    """Says whether the `device` setting comes to a GPU on these nodes."""
    return device == "cuda" or (device == "auto" and any(node.gpus for node in nodes))


def number_format(precision: Precision, device: Device, nodes: Sequence[Node]) -> NumberFormat:
    """What `precision` comes to. `auto` is the quickest format that all the nodes have."""
    if precision != "auto":
        return precision
    if wants_gpu(device, nodes):
        formats = {node.cards.number_format for node in nodes if node.gpus}
    else:
        formats = {node.cpu_format for node in nodes if node.cpus}
    if not formats or "fp32" in formats:
        return "fp32"
    return "fp16" if "fp16" in formats else "bf16"


def open_card(share: float = 1, number: int | None = None) -> torch.device:
    """Readies a GPU, by default the current one, and holds this process to its share of it."""
    device = torch.device("cuda", torch.cuda.current_device() if number is None else number)
    torch.cuda.set_device(device)
    if share < 1:  # to Ray a share is only bookkeeping
        share -= CONTEXT_BYTES / torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(float(share), device)
    # PyTorch 2.14 runs some plain operations as Triton kernels, and crashes if it cannot build one.
    if missing_compiler(device) and (native := getattr(torch.backends, "python_native", None)):
        native.triton.enabled = False
    return device


def card_bytes(device: torch.device) -> float:
    """How much of the card this process may fill."""
    total = torch.cuda.get_device_properties(device).total_memory
    return min(total * torch.cuda.get_per_process_memory_fraction(device), total - CONTEXT_BYTES)


def wait_for(device: torch.device) -> None:
    """Returns once the device has done all that it was given, so that a clock can be read."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
