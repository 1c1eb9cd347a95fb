# The FGDE paper's Table 2, on its main protocol. Needs 28 classes, 16 of them with 200 training
# images. With fewer, add --set protocol.base_samples=75.
sampler: grid
tested: all
objective: hm_sessions

config:
  protocol: fgde
  seeds: 5
  draws: 1

search:
  method.name: [icarl, fsll, fact, cfscil, savc, wang2024, fgde]
