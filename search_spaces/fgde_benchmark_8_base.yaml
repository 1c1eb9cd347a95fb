# The FGDE paper's Figure 12A. Its prose gives both 3 and 4 ways, and we take 4. The sessions go
# on until the classes run out.
sampler: grid
tested: all
objective: hm_sessions

config:
  protocol: {base_classes: 8, ways: 4, shots: 3}
  seeds: 5
  draws: 1

search:
  method.name: [icarl, fsll, fact, cfscil, savc, wang2024, fgde]
