"""The benchmark's baseline must do the product's work, or its ratios would mean nothing."""

import pytest
import torch
from torch.utils.data import default_collate

from benchmarks.baseline import Views
from fscil_ray.training.backbones.backbone import to_unit_range
from tests.helpers import CPU, batch_of, plan, task_of


@pytest.mark.parametrize("method", ["cosine", "savc", "fgde"])
def test_its_views_have_the_shapes_and_statistics_of_the_products(images, method):
    [job] = plan(images, {"method": method, "image_size": 32, "method.local_crops": 3})
    base, repeats = job.base_images, 10
    torch.manual_seed(0)
    files = Views(job, [images / sample.path for sample in base.samples])
    theirs, _ = default_collate([files[n] for _ in range(repeats) for n in range(len(files))])
    pixels = torch.from_numpy(job.pack.open(job.cache)(base.digests * repeats))
    objective = job.method.objective(job.backbone.build(None, CPU), task_of(4, 24, 8))
    ours = objective.views(batch_of(to_unit_range(pixels)))
    assert {k: v.shape for k, v in theirs.items()} == {k: v.shape for k, v in ours.items()}
    for name, view in ours.items():
        assert abs(theirs[name].mean() - view.mean()) < 0.05
        assert abs(theirs[name].std() - view.std()) < 0.03
