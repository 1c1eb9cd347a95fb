# FGDE's four settings at full size on the emds7 protocol, for as long as one step of ./run gpu lasts.
trials: 6
time_budget: 200s
tested: 1

config:
  method: fgde
  protocol: {name: emds7, resize: pad, test_samples: 20}
  compile: false  # a few trials of different shapes would not repay it

search:
  method.crop_size: [32, 64, 96, 128]
  method.tau: {low: 0.06, high: 0.5, log: true}
  protocol.base_classes: [14, 20]
  backbone: [resnet18, resnet34.tv_in1k]
