# The FGDE paper's Figure 7: what the low and the high DCT band each add.
sampler: grid
tested: all

config:
  method: fgde
  protocol: fgde
  seeds: 3

tied:
  bands:
    none: {method.low_weight: 0, method.high_weight: 0}
    low: {method.high_weight: 0}
    high: {method.low_weight: 0}
    both: {}
