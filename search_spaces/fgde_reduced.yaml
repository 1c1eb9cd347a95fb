# FGDE's four settings on the emds7 protocol, small enough for two CPU cores. Needs 41 classes.
trials: 8

config:
  method: {name: fgde, local_crops: 2}
  protocol: {name: emds7, base_samples: 15}
  image_size: 48
  train: {epochs: 2, batch_size: 32}
  draws: 10

search:
  method.crop_size: [16, 24, 32]
  method.tau: {low: 0.06, high: 0.5, log: true}
  protocol.base_classes: [14, 20]
  backbone: [resnet18, resnet34.tv_in1k]
