cifar100:
  source: icoz69/CEC-CVPR2021@3a5d335, README.md
  settings:
    train: {epochs: 100, batch_size: 128, lr: 0.1, decay_at: [0.6, 0.7]}
  published: {first: 72.93, last: 47.09, source: "the baseline in huangshuai0605/MoTiC@5dfa997"}

miniimagenet:
  source: icoz69/CEC-CVPR2021@3a5d335, README.md
  settings:
    train: {epochs: 100, batch_size: 128, lr: 0.1, decay_at: [0.4, 0.7]}
  published: {first: 70.37, last: 45.63, source: "decoupled cosine in zhoudw-zdw/TPAMI-Limit@f62a799"}

cub200:
  source: icoz69/CEC-CVPR2021@3a5d335, README.md
  settings:
    train: {epochs: 100, batch_size: 128, lr: 0.1, decay_at: [0.3, 0.4, 0.6, 0.8]}
  published: {first: 75.52, last: 49.31, source: "decoupled cosine in zhoudw-zdw/TPAMI-Limit@f62a799"}
