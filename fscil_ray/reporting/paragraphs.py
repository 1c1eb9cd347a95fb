"""The set-up as a paragraph for a methods section, from a manifest alone."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import PurePath

from fscil_ray.common.messages import counted
from fscil_ray.data.protocol import NAMED
from fscil_ray.reporting.comparison import Comparison, Entry
from fscil_ray.reporting.tables.display_names import DisplayNames, in_words, shown
from fscil_ray.storage.manifests import Manifest
from fscil_ray.storage.run_folder import Run
from fscil_ray.storage.sweep_folder import Sweep

RESIZING = {
    "pad": "padded to squares",
    "stretch": "stretched to squares",
    "crop": "centre-cropped",
    "trim": "stretched to squares and centre-cropped",
}
OPTIMISERS = {"sgd": "SGD", "adamw": "AdamW"}
SHARED = "All methods shared the split, and the base images and shots of each seed and draw."
LIBRARIES = {"torch": "PyTorch", "timm": "timm", "ray": "Ray", "optuna": "Optuna"}


def run_paragraph(comparison: Comparison, run: Run, data: str) -> str:
    """Describes a run's set-up. `data` is its data set's name."""
    entries = [entry for entry in comparison.entries if entry.run is run]
    entries.sort(key=lambda entry: list(run.manifest.methods).index(entry.method))
    identity = run.manifest.identity
    tests = sum(len(comparison.paths["test", name]) for name in comparison.classes)
    size = f" of {identity['image_size']} pixels" if "image_size" in identity else ""
    repeats = _alike(entries, lambda entry: entry.repeats)
    sentences = [
        f"We evaluated {_names(entries)} on {_data(run.manifest, data)}.",
        _sessions(comparison),
        f"After each session, the test images of all classes seen so far ({tests:,} in the end) "
        "were classified among those classes.",
        f"Images were {RESIZING[identity['protocol.resize']]}{size}.",
        *(f"For {who}, the backbone was {what}." for who, what in _alike(entries, _backbone)),
        *(f"For {who}, {what}." for who, what in _alike(entries, _training)),
        *(f"For {who}, results are over {what}." for who, what in repeats),
        "A seed is one training, and a draw is one random choice of the shots.",
        *([SHARED] if len(entries) > 1 else []),
        "No test image chose a checkpoint: a training's last epoch was kept.",
        _software(run.manifest, "torch", "timm", "ray"),
    ]
    return " ".join(sentences).replace(f"For {_names(entries)}, ", "Throughout, ")


def sweep_paragraph(sweep: Sweep, names: DisplayNames) -> str:
    """Describes a sweep's set-up."""
    manifest, identity = sweep.manifest, sweep.manifest.identity
    strict = identity.get("selection") == "strict"
    images = "base classes, some held out as mock sessions" if strict else "all classes"
    tested = sum(bool(trial.test) for trial in sweep.trials)
    searched = [names.setting(key) for key in sweep.searched or ["settings"]]
    data = shown(names.data, PurePath(manifest.data).name)
    sentences = [
        f"We searched {_listed(searched)} on {_data(manifest, data)}.",
        f"Of {counted(len(sweep.trials), 'trial')}, {len(sweep.ranked)} finished.",
        f"They were ranked by {in_words(sweep.objectives[0])} on validation images of "
        f"{images}, which were reserved from the training side before any shots were drawn.",
        f"Test images were scored once the ranking was final, for {counted(tested, 'trial')}."
        if manifest.finished
        else "The search had not ended, and no test image had been scored.",
        _software(manifest, *LIBRARIES),
    ]
    return " ".join(sentences)


def _data(manifest: Manifest, data: str) -> str:
    identity = manifest.identity
    name = identity.get("protocol.name")
    protocol = f", with a protocol based on {name}" if isinstance(name, str) else ""
    return f"{data} (data fingerprint {identity['data_fingerprint'][:12]}){protocol}"


def _sessions(comparison: Comparison) -> str:
    identity, later = comparison.identity, comparison.session_count - 1
    ways, new = identity["protocol.ways"], len(comparison.classes) - comparison.base_classes
    at_most = "up to " if NAMED.get(identity.get("protocol.name", ""), {}).get("uneven") else ""
    base = (
        f"The base session had {comparison.base_classes} classes with {at_most}"
        f"{counted(identity['protocol.base_samples'], 'training image')} each"
    )
    short = f" (the last was {new % ways}-way)" if new % ways else ""
    sessions = (
        f"{counted(later, 'session')} of {ways}-way {identity['protocol.shots']}-shot learning"
    )
    if not later:
        return f"{base}."
    return f"{base}, and {sessions}{short} led to {len(comparison.classes)}."


def _backbone(entry: Entry) -> str:
    pretrained = entry.run.is_pretrained(entry.method)
    backbone = f"{entry.backbone_name}, from {'pretrained' if pretrained else 'random'} weights"
    if entry.facts.image_size and "image_size" not in entry.run.manifest.identity:
        return f"{backbone}, at {entry.facts.image_size} pixels"
    return backbone


def _training(entry: Entry) -> str:
    if not (recipe := entry.facts.train):
        return "the backbone was not trained"
    optimiser = OPTIMISERS[recipe.get("optimiser", "sgd")]
    return (
        f"base training began with {counted(recipe['epochs'], 'epoch')} of {optimiser} (batch "
        f"{recipe['batch_size']}, learning rate {recipe['lr']:g})"
    )


def _software(manifest: Manifest, *packages: str) -> str:
    versions, hardware = manifest.versions, manifest.hardware
    libraries = _listed([f"{LIBRARIES[name]} {versions[name]}" for name in packages])
    on_gpu = hardware.gpu and manifest.identity["device"] != "cpu"
    machine = f"an {hardware.gpu} GPU" if on_gpu else f"a CPU ({hardware.cpu})"
    return (
        f"We used fscil-ray {versions['fscil-ray']} with {libraries}. It was started on {machine}, "
        f"and ran {hardware.placement}."
    )


def _alike(entries: list[Entry], describe: Callable[[Entry], str]) -> list[tuple[str, str]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[describe(entry)].append(entry)
    return [(_names(group), text) for text, group in groups.items()]


def _names(entries: Iterable[Entry]) -> str:
    titles = (e.run.title(e.method, e.names.method(e.method)) for e in entries)
    return _listed([title.rstrip(" †‡") for title in titles])


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
