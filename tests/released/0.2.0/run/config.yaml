backbone: resnet20
device: cpu
draws: 2
image_size: 16
method:
  local_crops: 1
  name:
  - frozen
  - cosine
precision: fp32
pretrained: false
protocol:
  base_classes: 4
  base_samples: 6
  classes:
  - generated_diatom
  - generated_star
  - generated_desmid
  - generated_cyst
  - generated_coccus
  - generated_rod
  - generated_radiolarian
  - generated_amoeba
  replay: true
  resize: pad
  seed: 0
  shots: 3
  test_fraction: 0.25
  validation_fraction: 0.2
  ways: 2
seeds: 1
train:
  batch_size: 8
  epochs: 2
  lr: 0.01
  momentum: 0.9
  weight_decay: 0.0005
workers: 1
