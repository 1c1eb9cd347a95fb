# The first stage is `cosine`'s, so the two methods share it in the cache. The official second stage
# augments its first epoch alone: taking the class means leaves the test transform on the training
# set.
cifar100:
  source: icoz69/CEC-CVPR2021@3a5d335, README.md and train.py
  settings:
    train: {epochs: 100, batch_size: 128, lr: 0.1, decay_at: [0.6, 0.7]}
    method:
      second_lr: 0.002
      episodes: 50
      episode_classes: 15
      episode_images: 16
      second_augmented: false
  departures: &departures
    - the second stage's first epoch is unaugmented, like its others
  published: {first: 73.07, last: 49.14, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

miniimagenet:
  source: icoz69/CEC-CVPR2021@3a5d335, README.md and train.py
  settings:
    train: {epochs: 100, batch_size: 128, lr: 0.1, decay_at: [0.4, 0.7]}
    method:
      second_lr: 0.0002
      episodes: 50
      episode_classes: 15
      episode_images: 16
      second_augmented: false
  departures: *departures
  published: {first: 72.00, last: 47.63, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

cub200:
  source: icoz69/CEC-CVPR2021@3a5d335, README.md and train.py
  settings:
    train: {epochs: 100, batch_size: 128, lr: 0.1, decay_at: [0.3, 0.4, 0.6, 0.8]}
    method:
      second_lr: 0.0002
      episodes: 50
      episode_classes: 15
      episode_images: 11
      second_augmented: false
  departures: *departures
  published: {first: 75.85, last: 52.28, source: "the tables of huangshuai0605/MoTiC@5dfa997"}
