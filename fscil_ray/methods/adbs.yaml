cifar100:
  source: Yongzhang-Tan/ADBS@a09f41e, README.md and train.py
  settings:
    backbone: resnet12
    train: {epochs: 100, batch_size: 64, lr: 0.1, schedule: cosine}
    method: {factor_steps: 10, factor_lr: 0.01}

miniimagenet:
  source: Yongzhang-Tan/ADBS@a09f41e, README.md and train.py
  settings:
    backbone: resnet12
    train: {epochs: 120, batch_size: 64, lr: 0.1, decay_at: [0.3333, 0.5833, 0.8333]}
    method: {factor_steps: 6, factor_lr: 0.1}

cub200:
  source: Yongzhang-Tan/ADBS@a09f41e, README.md and train.py
  settings:
    train: {epochs: 120, batch_size: 64, lr: 0.002, decay_at: [0.5, 0.6666, 0.8333]}
    method: {factor_steps: 1, factor_lr: 0.01}
