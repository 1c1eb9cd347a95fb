# The authors damp their momentum by 0.9, which comes to a tenth of the rate. Ours are that tenth.
# With a pretraining, `train` describes it. Its rate is our choice, as theirs is one of LARS.
cifar100:
  source: noorahmedds/OrCo@eda6191, scripts/ and params/OrCo/cifar100/args.json
  settings:
    backbone: resnet12
    train: {epochs: 300, batch_size: 512, lr: 0.1, warm_up: 0.0333}
    method:
      cropping: resized
      auto_augment: cifar10
      cutout: 16
      target_count: 100
      projection_width: 128
      alignment_lr: 0.025
      perturbation: 0.00009
      base_weight: 0
      session_lr: 0.01
      session_batch_size: 64
      session_weight_decay: 0.0001
  departures:
    - pretraining is by SGD at 0.1, on two views like the alignment's and not four stronger ones
    - no view is turned grey
  published: {first: 80.08, last: 52.19, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

miniimagenet:
  source: noorahmedds/OrCo@eda6191, scripts/ and params/OrCo/minet/args.json
  settings:
    train: {epochs: 400, batch_size: 512, lr: 0.1, warm_up: 0.025}
    method:
      target_count: 100
      projection_width: 128
      alignment_lr: 0.01
      base_weight: 0
      session_lr: 0.01
      session_batch_size: 64
      session_weight_decay: 0.0001
  departures:
    - pretraining is by SGD at 0.1, on views like the alignment's and not stronger ones
    - the ResNet-18 has the usual stem, not a 3 x 3 one that keeps the resolution
    - the alignment's weight decay is 0.0005, not 0.0001
  published: {first: 83.30, last: 58.08, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

cub200:
  source: noorahmedds/OrCo@eda6191, scripts/incremental_session/run_cub.sh
  settings:
    train: {epochs: 100, batch_size: 128, lr: 0.0025, warm_up: 0.03}
  departures: ["training images are normalised as ImageNet's, not as CIFAR-10's"]
  published: {first: 75.59, last: 57.15, source: "the tables of huangshuai0605/MoTiC@5dfa997"}
