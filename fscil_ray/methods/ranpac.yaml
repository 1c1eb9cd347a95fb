# C-RanPAC. Its authors give one configuration, and name each set's calibration in a comment.
cub200_vit:
  source: dipamgoswami/FSCIL-Calibration@fc4c232, exps/ranpac.json and models/ranpac.py
  settings: &settings
    backbone: vit_base_patch16_224.augreg_in21k_ft_in1k
    mean: [0, 0, 0]
    std: [1, 1, 1]
    method: {adapter: 64, calibration: 0.1, projections: 10000}
  departures: ["the classes arrive in label order, not shuffled"]
  published: {last: 83.72, source: "C-RanPAC in table 1 of dipamgoswami/FSCIL-Calibration@fc4c232"}

cifar100_vit:
  source: dipamgoswami/FSCIL-Calibration@fc4c232, exps/ranpac.json and models/ranpac.py
  settings:
    <<: *settings
    method: {adapter: 64, calibration: 0.25, projections: 10000}
