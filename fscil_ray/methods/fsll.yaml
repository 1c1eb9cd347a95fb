cub200:
  published:
    first: 75.63
    last: 55.82
    source: yananlix1/few-shot-class-incremental-learning-leaderboard@e8920c3
