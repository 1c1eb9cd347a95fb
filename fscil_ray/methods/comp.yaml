# The README also has recipes for a ResNet-12. These are for ResNet-20 and ResNet-18.
cifar100:
  source: Zoilsen/Comp-FSCIL@95a4417, README.md and models/base/Network.py
  settings:
    train: {epochs: 150, batch_size: 128, lr: 0.1, decay_at: [0.4, 0.4666, 0.6666]}
    method:
      row_logits: distance
      scale: 1
      map_power: 0.8
      primitives_scale: 1
      primitives_weight: 0.5
      reuse_weight: 1
      reuse_sharpness: 1024

miniimagenet:
  source: Zoilsen/Comp-FSCIL@95a4417, README.md and models/base/Network.py
  settings:
    train: {epochs: 150, batch_size: 128, lr: 0.1, decay_at: [0.6, 0.8]}
    method:
      row_logits: distance
      scale: 1
      map_power: 0.7
      primitives_weight: 4
      reuse_weight: 4
      reuse_sharpness: 16

cub200:
  source: Zoilsen/Comp-FSCIL@95a4417, README.md and models/base/Network.py
  settings:
    train: {epochs: 80, batch_size: 128, lr: 0.01, decay_at: [0.1875, 0.5, 0.75]}
    method: {map_power: 0.5, primitives_weight: 0.01, reuse_weight: 0.001, reuse_sharpness: 4096}
  published: {first: 80.94, last: 61.17, source: "the tables of huangshuai0605/MoTiC@5dfa997"}
