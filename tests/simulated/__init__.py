"""Simulated CUDA cards, so that the code for a GPU runs where there is none.

Values are real, and lie in the CPU's memory. A storage is only marked as being on a card, and
CUDA's rules are then enforced on it. This shows nothing of NCCL, Inductor, kernels or speed.
"""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

VARIABLE = "SIMULATED_CARDS"


@dataclass(frozen=True)
class Machine:
    capabilities: tuple[int, ...] = (90,)  # one for each card: 75 is a T4, and 70 a V100
    memory: float = 80e9
    free: float | None = None  # what another program leaves of a card
    old_driver: bool = False
    fatal_rows: int | None = None  # a convolution of a batch this large is a CUDA error
    broken_graphs: str | None = None  # "refused", "wrong", or "fatal" to the process
    ledger: str | None = None  # a folder in which each process notes its use of a card
    name: str = "machine"

    def environment(self):
        """The variables that give these cards to every Python process started with them."""
        here = Path(__file__).parent
        path = [str(here / "startup"), str(here.parents[1]), os.environ.get("PYTHONPATH")]
        return {
            VARIABLE: json.dumps(asdict(self)),
            "PYTHONPATH": os.pathsep.join(filter(None, path)),
            "CC": "a-compiler-for-the-simulated-card",
        }


def uses_of_cards(ledger):
    """What `Driver` has noted, oldest first."""
    return [json.loads(file.read_text()) for file in sorted(Path(ledger).glob("*.json"))]
