cifar100:
  source: wangkiw/TEEN@2ba5165, scripts/cifar.sh and dataloader/cifar100/cifar.py
  settings:
    train: {epochs: 600, batch_size: 256, lr: 0.1, schedule: cosine}
    method: {auto_augment: cifar10, cutout: 16, scale: 16, shift: 0.1}
  published:
    first: 74.92
    last: 52.64
    source: &leaderboard yananlix1/few-shot-class-incremental-learning-leaderboard@e8920c3

miniimagenet:
  source: wangkiw/TEEN@2ba5165, scripts/mini_imagenet.sh and dataloader/miniimagenet/miniimagenet.py
  settings:
    train: {epochs: 1000, batch_size: 128, lr: 0.1, schedule: cosine}
    method: {auto_augment: imagenet, scale: 32, shift: 0.5}
  published: {first: 73.53, last: 52.08, source: *leaderboard}

cub200:
  source: wangkiw/TEEN@2ba5165, scripts/cub.sh
  settings:
    train:
      epochs: 400
      batch_size: 128
      lr: 0.004
      decay_at: [0.125, 0.25, 0.375, 0.5, 0.625, 0.75]
      decay: 0.25
    method: {scale: 32, shift: 0.5}
  published: {first: 77.26, last: 59.31, source: *leaderboard}
