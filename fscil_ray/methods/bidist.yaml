miniimagenet:
  source: LinglanZhao/BiDistFSCIL@fe6e5ae, README.md and dataloader/miniimagenet/miniimagenet.py
  settings:
    train: {epochs: 200, batch_size: 256, lr: 0.1, decay_at: [0.6, 0.8]}
    method: {auto_augment: imagenet, session_epochs: 100, session_lr: 0.001}
  published: {first: 74.65, last: 52.22, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

cub200:
  published: {first: 79.12, last: 60.93, source: "the tables of huangshuai0605/MoTiC@5dfa997"}
