cifar100:
  source: zysong0113/SAVC@1543c9c, README.md
  settings:
    train: {epochs: 600, batch_size: 128, lr: 0.1, schedule: cosine}
    method:
      transforms: rotate2
      global_areas: [0.9, 1.0]
      local_areas: [0.2, 0.7]
      crop_size: 18
      projection_width: 32
      key_momentum: 0.995
  published: {first: 78.77, last: 53.12, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

miniimagenet:
  source: zysong0113/SAVC@1543c9c, README.md
  settings:
    train: {epochs: 120, batch_size: 128, lr: 0.1, decay_at: [0.3333, 0.5833, 0.8333]}
    method: {transforms: rotate4_colour3, crop_size: 50, key_momentum: 0.999}
  published: {first: 81.12, last: 57.11, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

cub200:
  source: zysong0113/SAVC@1543c9c, README.md
  settings:
    train: {epochs: 120, batch_size: 128, lr: 0.002, decay_at: [0.5, 0.6666, 0.8333]}
    method: {transforms: rotate2, crop_size: 96, key_momentum: 0.999}
  published: {first: 81.85, last: 62.50, source: "the tables of huangshuai0605/MoTiC@5dfa997"}
