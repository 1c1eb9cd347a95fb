"""The same training written as research code is: DataLoader workers, PIL transforms on one image
at a time, fp32 and eager. The network, losses, views, batch and schedule are the product's.

    python -m benchmarks.baseline DATA CONFIG.yaml
"""

import json
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.transforms.functional import resize, resized_crop, to_tensor

from benchmarks.measure import DEVICE, FULL_SIZE, steady_rate
from fscil_ray.backbones.backbone import Backbone, create_network
from fscil_ray.cache.folder import Cache
from fscil_ray.config.sources import Settings, build_config, flatten, read_yaml
from fscil_ray.data.catalog import read_catalog
from fscil_ray.data.images import read_square
from fscil_ray.distributed.grants import granted_cpus
from fscil_ray.experiment.embeddings import Embeddings
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.planner import Planner
from fscil_ray.experiment.sessions import score
from fscil_ray.methods.cosine import Cosine
from fscil_ray.methods.savc import Savc
from fscil_ray.training.objective import Batch, Task
from fscil_ray.views import colour, crops

LOADER_WORKERS = min(8, granted_cpus())
STEPS_WITHOUT_LOADER = 20 if FULL_SIZE else 1

Box = tuple[int, int, int, int]  # top, left, height, width


@dataclass(frozen=True)
class Timing:
    rate: float
    step_rate: float  # on one batch that is already on the device
    untimed_seconds: float  # spent on that measurement and on the product's planning
    accuracy: float | None


class PlainBackbone(Backbone):
    def feature_maps(self, normalised: Tensor) -> Tensor:
        return self.network.forward_features(normalised)


class Files(Dataset):
    def __init__(self, job: Job, paths: list[Path]) -> None:
        self.job, self.paths, self.size = job, paths, job.pack.size

    def __len__(self) -> int:
        return len(self.paths)

    def picture(self, index: int) -> Image.Image:
        pack = self.job.pack
        return Image.fromarray(read_square(self.paths[index], self.size, pack.resize, pack.reading))

    def __getitem__(self, index: int) -> object:
        return to_tensor(self.picture(index))


class Views(Files):
    flip = transforms.RandomHorizontalFlip()
    jitter = transforms.ColorJitter(*[colour.STRENGTH] * 3, colour.HUE_TURNS)
    recolour = transforms.Compose(
        [
            transforms.RandomApply([jitter], colour.JITTER_CHANCE),
            transforms.RandomGrayscale(colour.GREY_CHANCE),
        ]
    )

    def __getitem__(self, index: int) -> tuple[dict[str, Tensor], int]:
        method = self.job.method
        picture = self.whole_picture(index) if self.job.whole_pack else self.picture(index)
        assert isinstance(method, Cosine)

        def box(least_area: float) -> Box:
            return transforms.RandomResizedCrop.get_params(picture, (least_area, 1), (3 / 4, 4 / 3))

        def crop(box: Box, side: int) -> Image.Image:
            return self.flip(resized_crop(picture, *box, [side, side]))

        views = {"plain": to_tensor(crop(box(method.least_area), self.size))}
        if isinstance(method, Savc):
            key = box(method.global_areas[0])
            local = [self.local_box(picture, key, method) for _ in range(method.local_crops)]
            for name, boxes, side in (
                ("key", [key], self.size),
                ("query", [box(method.global_areas[0])], self.size),
                ("local", local, method.crop_size or self.size),
            ):
                views[name] = torch.stack([to_tensor(self.recolour(crop(b, side))) for b in boxes])
        return views, self.job.base_images.labels[index]

    def whole_picture(self, index: int) -> Image.Image:
        return resize(Image.open(self.paths[index]).convert("RGB"), self.size * 256 // 224)

    def local_box(self, picture: Image.Image, key: Box, method: Savc) -> Box:
        for _ in range(crops.TRIES + 1):
            box = transforms.RandomResizedCrop.get_params(
                picture, method.local_areas, (3 / 4, 4 / 3)
            )
            top, left, height, width = box
            down = min(top + height, key[0] + key[2]) - max(top, key[0])
            across = min(left + width, key[1] + key[3]) - max(left, key[1])
            if max(0, down) * max(0, across) >= crops.LOCAL_OVERLAP * height * width:
                break
        return top, left, height, width


def plan(data: Path, settings: Settings) -> list[Job]:
    config, cores = build_config(flatten(settings)), granted_cpus()
    planner = Planner(read_catalog(data, cores, config.data), Cache.open(), cores=cores)
    return planner.jobs(config, *planner.protocol(config.protocol))


def train_plainly(job: Job, data: Path, tested: bool = False) -> Timing:
    recipe, base, spec = job.recipe, job.base_images, job.backbone
    assert recipe is not None
    torch.manual_seed(job.seed)
    torch.backends.cudnn.benchmark = True
    network = create_network(spec.name, **spec.options)
    if spec.weights:
        network.load_state_dict(load_file(job.cache.fetch(spec.weights)))
    backbone = PlainBackbone(network, spec, "fp32")
    task = Task(job.split.protocol.base_classes, len(base.labels), recipe, torch.Tensor)
    objective = job.method.objective(backbone, task).to(DEVICE).train()
    weights = [weight for weight in objective.parameters() if weight.requires_grad]
    decay = recipe.weight_decay
    optimiser = torch.optim.SGD(weights, recipe.lr, recipe.momentum, 0, decay, nesterov=True)

    def step(views: dict[str, Tensor], labels: Tensor) -> float:
        views = {name: view.to(DEVICE, non_blocking=True) for name, view in views.items()}
        batch = Batch(
            views["plain"], labels.to(DEVICE), slice(None), len(labels), torch.Generator()
        )
        loss = objective.losses(views, batch)["loss"]
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    count = recipe.steps_per_epoch(len(base.labels)) * recipe.batch_size
    dataset = Views(job, [data / sample.path for sample in base.samples])
    loader = DataLoader(
        dataset,
        recipe.batch_size,
        sampler=torch.utils.data.RandomSampler(dataset, num_samples=count),
        num_workers=LOADER_WORKERS,
        pin_memory=FULL_SIZE,
        persistent_workers=True,
    )
    epoch_seconds = []
    for epoch in range(recipe.epochs):
        started, optimiser.param_groups[0]["lr"] = time.perf_counter(), recipe.lr_at(epoch)
        for views, labels in loader:
            step(views, labels)
        epoch_seconds.append(time.perf_counter() - started)
    accuracy = _test(job, backbone, data) if tested else None

    objective.train()
    views, started = {name: view.to(DEVICE) for name, view in views.items()}, time.perf_counter()
    for _ in range(STEPS_WITHOUT_LOADER):
        step(views, labels)
    seconds = time.perf_counter() - started
    step_rate = STEPS_WITHOUT_LOADER * recipe.batch_size / seconds
    return Timing(steady_rate(count, epoch_seconds), step_rate, seconds, accuracy)


@torch.no_grad()
def _test(job: Job, backbone: Backbone, data: Path) -> float:
    """The last session's accuracy, averaged over the draws."""
    division, digests = job.split.division, job.digests("test")
    sides = (*division.train.values(), *division.test.values())
    paths = {sample.digest: data / sample.path for samples in sides for sample in samples}
    loader = DataLoader(Files(job, [paths[d] for d in digests]), 64, num_workers=LOADER_WORKERS)
    values = torch.cat([job.method.embed(backbone.eval(), x.to(DEVICE)).cpu() for x in loader])
    embeddings = Embeddings(values, {digest: row for row, digest in enumerate(digests)}, 0)
    draws = score(job, "test", embeddings, [], {}).metrics
    return sum(sessions[-1]["accuracy"] or 0 for sessions in draws) / len(draws)


if __name__ == "__main__":
    folder, began = Path(sys.argv[1]), time.perf_counter()
    first, *_ = plan(folder, read_yaml(Path(sys.argv[2])))
    planning = time.perf_counter() - began
    timing = train_plainly(first, folder, tested=True)
    print(json.dumps(asdict(timing) | {"untimed_seconds": timing.untimed_seconds + planning}))
