# The FGDE paper's Table 4: 12 against 16 of the 28 classes as base, with four sessions in both.
sampler: grid
tested: all

config:
  method: fgde
  protocol: fgde
  seeds: 3

tied:
  base:
    12 then 4-way: {protocol.base_classes: 12, protocol.ways: 4}
    16 then 3-way: {protocol.base_classes: 16, protocol.ways: 3}
