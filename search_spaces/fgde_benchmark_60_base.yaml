# The FGDE paper's Figure 12B. The sessions go on until the classes run out.
sampler: grid
tested: all
objective: hm_sessions

config:
  protocol: {base_classes: 60, ways: 8, shots: 3}
  seeds: 5
  draws: 1

search:
  method.name: [icarl, fsll, fact, cfscil, savc, wang2024, fgde]
