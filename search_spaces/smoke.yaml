# A check of the whole search path in about a minute on two cores. Its scores mean little.
# Needs 8 classes with 18 training images each, and downloads only ResNet-18.
trials: 4

config:
  method: fgde
  image_size: 32
  protocol: {classes: 8, base_samples: 10, ways: 2, shots: 3}
  train: {epochs: 1, batch_size: 20}
  draws: 3

search:
  method.crop_size: [16, 24]
  method.tau: {low: 0.06, high: 0.5, log: true}
  protocol.base_classes: [4, 6]
  backbone: [resnet18, resnet20]
