cifar100:
  source: IBM/constrained-FSCIL@cff95a7, README.md
  settings: &settings
    backbone: resnet12
    train: {epochs: 120, batch_size: 128, lr: 0.01, decay_at: [0.25, 0.5, 0.75]}
    method:
      # 70,000 episodes of 5 shots and 10 queries a class. The rate drops after each 30,000.
      second_epochs: 70
      episodes: 1000
      episode_classes: 60
      episode_images: 15
      second_lr: 0.01
      second_decay_at: [0.4285, 0.8571]
      second_decay: 0.1
  published:
    first: 77.50
    last: 50.23
    source: yananlix1/few-shot-class-incremental-learning-leaderboard@e8920c3

miniimagenet:
  source: IBM/constrained-FSCIL@cff95a7, README.md
  settings: *settings
  published:
    first: 76.40
    last: 51.41
    source: yananlix1/few-shot-class-incremental-learning-leaderboard@e8920c3
