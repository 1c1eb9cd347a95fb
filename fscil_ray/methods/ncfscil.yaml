# An epoch of the authors' repeats the set 4 or 10 times. Here each pass counts as one.
cifar100:
  source: NeuralCollapseApplications/FSCIL@37a5475, configs/
  settings:
    backbone: resnet12
    train: {epochs: 200, batch_size: 512, lr: 0.25, warm_up: 0.01}
    method:
      cropping: resized
      least_area: 0.6
      mixing: true
      neck_steps: [50, 75, 100, 120, 140, 160, 200]
      neck_lr: 0.25
      balanced_memory: true
  departures: ["sessions do not mix features", "test images are whole, not cut from 36 pixels"]
  published: {first: 82.52, last: 56.11, source: "NeuralCollapseApplications/FSCIL@37a5475"}

miniimagenet:
  source: NeuralCollapseApplications/FSCIL@37a5475, configs/
  settings:
    backbone: resnet12
    train: {epochs: 500, batch_size: 512, lr: 0.25, decay_at: [0.4, 0.6, 0.7, 0.8, 0.9], decay: 0.25}
    method: {neck_steps: [100, 110, 120, 130, 140, 150, 160, 170], neck_lr: 0.025}
  departures: ["no warm-up", "test images are cut from a square of 92 pixels, not a side of 96"]
  published: {first: 84.02, last: 58.31, source: "NeuralCollapseApplications/FSCIL@37a5475"}

cub200:
  source: NeuralCollapseApplications/FSCIL@37a5475, configs/
  settings:
    train: {epochs: 80, batch_size: 512, lr: 0.025, warm_up: 0.2}
  departures: ["the stem and the first stage train too"]
  published: {first: 80.45, last: 59.44, source: "NeuralCollapseApplications/FSCIL@37a5475"}
