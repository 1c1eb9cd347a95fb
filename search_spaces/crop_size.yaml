# The FGDE paper's Table 5: the side to which the local crops are resized.
sampler: grid
tested: all

config:
  method: fgde
  protocol: fgde
  seeds: 3

search:
  method.crop_size: [32, 64, 96, 128]
