cifar100:
  source: zhoudw-zdw/CVPR22-Fact@825933b, readme.md and dataloader/cifar100/cifar.py
  settings:
    train: {epochs: 600, batch_size: 256, lr: 0.1, schedule: cosine}
    method: {auto_augment: cifar10, cutout: 16, virtual_weight: 0.001, mixing_beta: 0.5}
  published: {first: 74.60, last: 52.10, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

miniimagenet:
  source: zhoudw-zdw/CVPR22-Fact@825933b, readme.md and dataloader/miniimagenet/miniimagenet.py
  settings:
    train: {epochs: 1000, batch_size: 128, lr: 0.1, schedule: cosine}
    method: {auto_augment: imagenet, virtual_weight: 0.01, virtual_from: 0.15, mixing_beta: 0.5}
  published: {first: 72.56, last: 50.49, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

cub200:
  source: zhoudw-zdw/CVPR22-Fact@825933b, readme.md and dataloader/cub200/cub200.py
  settings:
    train:
      epochs: 400
      batch_size: 256
      lr: 0.005
      decay_at: [0.125, 0.25, 0.375, 0.5, 0.625, 0.75]
      decay: 0.25
    method: {auto_augment: imagenet, virtual_weight: 0.01, mixing_beta: 2}
  published: {first: 75.90, last: 56.94, source: "the tables of huangshuai0605/MoTiC@5dfa997"}
