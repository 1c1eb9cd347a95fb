# The FGDE paper's Table 6: training images for each base class. Needs 16 classes of 400 images.
# For smaller data, give other counts: --set 'protocol.base_samples=[50, 100, 200]'
sampler: grid
tested: all

config:
  method: fgde
  protocol: fgde
  seeds: 3

search:
  protocol.base_samples: [200, 250, 300]
