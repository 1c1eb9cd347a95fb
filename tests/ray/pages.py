"""Reads the docs' examples, and shrinks what they run."""

import re
import shlex
from pathlib import Path

import fscil_ray

ROOT = Path(__file__).parents[2]
NETWORK = {"backbone": "resnet20", "pretrained": False, "image_size": 16, "device": "cpu"}
TRAINING = {"train.epochs": 1, "train.lr": 1e-3, "method.local_crops": 1, "draws": 2}
PROTOCOL = {"protocol.classes": 8, "protocol.base_classes": 4, "protocol.base_samples": 4}


def examples(page):
    """Each command as a list of words, and each block of Python as its text."""
    text = (ROOT / page).read_text().replace("\\\n", " ")
    pattern = r"^```python\n(import fscil_ray\n.*?)^```|^(fscil [^\n]*)|\| `(fscil [^`]*)` \|$"
    for code, line, cell in re.findall(pattern, text, re.MULTILINE | re.DOTALL):
        yield code or shlex.split(line or cell, comments=True)[1:]


def shrink_the_verbs(patch, network=None, on_ray=lambda out: False):
    """Makes `fit`, `run` and `sweep` use a tiny network and training, whatever they are given.

    A Train launch takes longer than all else, so only the runs that `on_ray` picks have one.
    """

    def shrunk(verb, extra):
        return lambda *given, settings=None, **options: verb(
            *given, settings=(settings or {}) | extra, **options
        )

    def run(data, out, real=fscil_ray.run, debug=False, **options):
        return real(data, out, debug=debug or not on_ray(out), **options)

    network = NETWORK | (network or {})
    patch.setattr(fscil_ray, "fit", shrunk(fscil_ray.fit, network))
    verbs = {"run": run, "sweep": fscil_ray.sweep, "plan_sweep": fscil_ray.plan_sweep}
    for name, verb in verbs.items():
        patch.setattr(fscil_ray, name, shrunk(verb, network | TRAINING | PROTOCOL))
