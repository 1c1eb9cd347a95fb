# FGDE's four settings on its paper's protocol. Needs 28 classes, 16 of them with 200 training
# images, and a GPU. With fewer images, add --set protocol.base_samples=75.
# ResNet-50 wants an 80 GB card at FGDE's batch of 64. On less, add --set train.batch_size=16.
trials: 40
pruning: true

config:
  method: fgde
  protocol: fgde

search:
  method.crop_size: [32, 64, 96, 128]
  method.tau: {low: 0.06, high: 0.5, log: true}
  backbone: [resnet18, resnet34.tv_in1k, resnet50.tv_in1k]

tied:
  base:
    12 then 4-way: {protocol.base_classes: 12, protocol.ways: 4}
    16 then 3-way: {protocol.base_classes: 16, protocol.ways: 3}
