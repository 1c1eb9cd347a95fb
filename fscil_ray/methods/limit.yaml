# The first stage is `cosine`'s, so the two methods share it in the cache. The official second stage
# augments its first epoch alone: taking the class means leaves the test transform on the training
# set. The authors' logs show it, as the training accuracy leaps in the second epoch.
cifar100:
  source: zhoudw-zdw/TPAMI-Limit@f62a799, README.md and imgs/cifar.txt
  settings:
    train: {epochs: 100, batch_size: 128, lr: 0.1, decay_at: [0.6, 0.7]}
    method:
      fake_tasks: 32
      second_augmented: false
      second_epochs: 20
      second_decay_at: [0.1, 0.2, 0.3]
      second_decay: 0.3
  departures: &departures
    - the first stage is cosine's, as the authors give theirs only as weights
    - the second stage's first epoch is unaugmented, like its others
  published: {first: 73.81, last: 51.23, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

miniimagenet:
  source: zhoudw-zdw/TPAMI-Limit@f62a799, README.md and imgs/mini.txt
  settings:
    train: {epochs: 100, batch_size: 128, lr: 0.1, decay_at: [0.4, 0.7]}
    method:
      fake_tasks: 32
      second_augmented: false
      second_epochs: 20
      second_decay_at: [0.15, 0.3, 0.45, 0.6]
      second_decay: 0.3
      product_scale: 2
  departures: *departures
  published: {first: 72.32, last: 49.14, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

cub200:
  source: zhoudw-zdw/TPAMI-Limit@f62a799, README.md and imgs/cub.txt
  settings:
    train: {epochs: 100, batch_size: 128, lr: 0.1, decay_at: [0.3, 0.4, 0.6, 0.8]}
    method:
      fake_tasks: 32
      second_augmented: false
      second_epochs: 40
      second_decay_at: [0.5]
      second_decay: 0.5
      product_scale: 0.0625
  departures: *departures
  published: {first: 75.89, last: 57.41, source: "the tables of huangshuai0605/MoTiC@5dfa997"}
