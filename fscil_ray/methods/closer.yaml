cifar100:
  source: JungHunOh/CLOSER_ECCV2024@d6ef526, README.md and dataloader/transform.py
  settings:
    train: {epochs: 200, batch_size: 128, lr: 0.1, decay_at: [0.8, 0.9]}
    method:
      cropping: padded_or_square
      least_area: 0.25
      auto_augment: cifar10
      spread_weight: 0.1
      closeness_weight: 1

miniimagenet:
  source: JungHunOh/CLOSER_ECCV2024@d6ef526, README.md and dataloader/transform.py
  settings:
    train: {epochs: 200, batch_size: 128, lr: 0.1, decay_at: [0.8, 0.9]}
    method:
      cropping: resized
      least_area: 0.08
      auto_augment: imagenet
      spread_weight: 0.1
      closeness_weight: 0.5
  departures: ["test images are cut from 92 pixels, not 96"]
  published: {first: 76.02, last: 53.33, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

cub200:
  source: JungHunOh/CLOSER_ECCV2024@d6ef526, README.md and dataloader/transform.py
  settings:
    train: {epochs: 50, batch_size: 256, lr: 0.005, decay_at: [0.8, 0.9]}
    method: {cropping: square, least_area: 0.25, spread_weight: 0.01, closeness_weight: 1.5}
  published: {first: 79.40, last: 63.58, source: "the tables of huangshuai0605/MoTiC@5dfa997"}
