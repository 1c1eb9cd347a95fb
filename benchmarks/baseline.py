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
from fscil_ray.config.sources import Settings, build_config, flatten, read_yaml
from fscil_ray.data.catalog import read_catalog
from fscil_ray.data.images.squares import read_square
from fscil_ray.data.split import Role
from fscil_ray.distributed.resource_limits import granted_cpus
from fscil_ray.methods.cosine import Cosine
from fscil_ray.methods.savc import Savc
from fscil_ray.pipeline.embeddings import Embeddings
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.planner import Planner
from fscil_ray.pipeline.sessions import score
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.training.backbones.backbone import Backbone, create_network
from fscil_ray.training.objective import Batch, Task
from fscil_ray.training.views import colour, crops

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


class PlainTraining:
    """One job's base training, an epoch at a time."""

    def __init__(self, job: Job, data: Path, loader_workers: int = LOADER_WORKERS) -> None:
        recipe, base, spec = job.recipe, job.base_images, job.backbone
        assert recipe is not None
        self.job, self.data, self.recipe, self.loader_workers = job, data, recipe, loader_workers
        torch.manual_seed(job.seed)
        torch.backends.cudnn.benchmark = True
        network = create_network(spec.name, **spec.options)
        if spec.weights:
            network.load_state_dict(load_file(job.cache.fetch(spec.weights)))
        self.backbone = PlainBackbone(network, spec, "fp32")
        task = Task(job.split.protocol.base_classes, len(base.labels), recipe, torch.Tensor)
        self.objective = job.method.objective(self.backbone, task).to(DEVICE)
        weights = [weight for weight in self.objective.parameters() if weight.requires_grad]
        self.optimiser = torch.optim.SGD(
            weights, recipe.lr, recipe.momentum, 0, recipe.weight_decay, nesterov=True
        )
        self.images_per_epoch = recipe.steps_per_epoch(len(base.labels)) * recipe.batch_size
        dataset = Views(job, [data / sample.path for sample in base.samples])
        self.loader = DataLoader(
            dataset,
            recipe.batch_size,
            sampler=torch.utils.data.RandomSampler(dataset, num_samples=self.images_per_epoch),
            num_workers=loader_workers,
            pin_memory=FULL_SIZE,
            persistent_workers=loader_workers > 0,
        )

    def step(self, views: dict[str, Tensor], labels: Tensor) -> float:
        views = {name: view.to(DEVICE, non_blocking=True) for name, view in views.items()}
        batch = Batch(
            views["plain"], labels.to(DEVICE), slice(None), len(labels), torch.Generator()
        )
        loss = self.objective.losses(views, batch)["loss"]
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return loss.item()

    def train_epoch(self, epoch: int) -> None:
        self.objective.train()
        self.optimiser.param_groups[0]["lr"] = self.recipe.lr_at(epoch)
        for views, labels in self.loader:
            self.step(views, labels)

    @torch.no_grad()
    def score(self, role: Role, metric: str = "accuracy") -> float:
        """The last session's metric, averaged over the draws."""
        job, holdout, digests = self.job, self.job.split.holdout, self.job.digests(role)
        sides = (*holdout.train.values(), *holdout.validation.values(), *holdout.test.values())
        paths = {sample.digest: self.data / sample.path for samples in sides for sample in samples}
        files = Files(job, [paths[digest] for digest in digests])
        loader = DataLoader(files, 64, num_workers=self.loader_workers)
        backbone = self.backbone.eval()
        values = torch.cat([job.method.embed(backbone, x.to(DEVICE)).cpu() for x in loader])
        embeddings = Embeddings(values, {digest: row for row, digest in enumerate(digests)}, 0)
        draws = score(job, role, embeddings, [], {}).metrics
        return sum(sessions[-1][metric] or 0 for sessions in draws) / len(draws)


def train_plainly(job: Job, data: Path, tested: bool = False) -> Timing:
    training, epoch_seconds = PlainTraining(job, data), []
    for epoch in range(training.recipe.epochs):
        started = time.perf_counter()
        training.train_epoch(epoch)
        epoch_seconds.append(time.perf_counter() - started)
    accuracy = training.score("test") if tested else None

    training.objective.train()
    untimed_since = time.perf_counter()
    views, labels = next(iter(training.loader))
    views, started = {name: view.to(DEVICE) for name, view in views.items()}, time.perf_counter()
    for _ in range(STEPS_WITHOUT_LOADER):
        training.step(views, labels)
    ended = time.perf_counter()
    step_rate = STEPS_WITHOUT_LOADER * training.recipe.batch_size / (ended - started)
    rate = steady_rate(training.images_per_epoch, epoch_seconds)
    return Timing(rate, step_rate, ended - untimed_since, accuracy)


if __name__ == "__main__":
    folder, began = Path(sys.argv[1]), time.perf_counter()
    first, *_ = plan(folder, read_yaml(Path(sys.argv[2])))
    planning = time.perf_counter() - began
    timing = train_plainly(first, folder, tested=True)
    print(json.dumps(asdict(timing) | {"untimed_seconds": timing.untimed_seconds + planning}))
