# The authors' code gives the network its pixels in [0, 1], unnormalised.
cub200_vit:
  source: DawnLIU35/FSCIL-ASP@024d9b9, exps/cub.json
  settings: &settings
    backbone: vit_base_patch16_224.augreg_in21k_ft_in1k
    mean: [0, 0, 0]
    std: [1, 1, 1]
    train: {epochs: 20, batch_size: 24, lr: 0.01, weight_decay: 0.005}
  published:
    first: 87.1
    last: 83.5
    source: yananlix1/few-shot-class-incremental-learning-leaderboard@e8920c3

cifar100_vit:
  source: DawnLIU35/FSCIL-ASP@024d9b9, exps/cifar.json
  settings:
    <<: *settings
    train: {epochs: 20, batch_size: 48, lr: 0.01, weight_decay: 0.0005}
  departures: ["test images are whole, not cut from 256 pixels"]
  published:
    first: 92.2
    last: 86.7
    source: yananlix1/few-shot-class-incremental-learning-leaderboard@e8920c3

imagenetr:
  source: DawnLIU35/FSCIL-ASP@024d9b9, exps/inr.json
  settings:
    <<: *settings
    method: {prompt_length: 10}
