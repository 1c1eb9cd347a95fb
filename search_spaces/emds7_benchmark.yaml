# The EMDS-7 paper's benchmark: five runs of its ten baselines, under its common recipe and under
# each method's own. The decay and the batch are our reading. `bidist` breaks the paper's rule that
# sessions neither train the backbone nor replay.
sampler: grid
tested: all
objective: average_accuracy

config:
  # As in the paper, each session gets a like mix of taxa and of difficulty.
  protocol: {name: emds7, taxonomy: emds7, difficulty: true}
  seeds: 5
  draws: 1

search:
  method.name: [cec, fact, savc, pfr, adbs, comp, teen, limit, bidist, closer]

tied:
  recipe:
    common: {train.epochs: 100, train.lr: 0.1, train.batch_size: 64, train.decay_at: [0.6, 0.8]}
    own: {}
