cifar100:
  source: xyutao/fscil@e76d37c, script/
  settings:
    method: {session_epochs: 70}
  departures: &departures
    - our own base training and session rate, as its scripts start from given weights
  published: {first: 64.10, last: 29.37, source: "the README of xyutao/fscil@e76d37c"}

miniimagenet:
  source: xyutao/fscil@e76d37c, script/
  settings:
    method: {session_epochs: 100}
  departures: *departures
  published: {first: 61.31, last: 24.42, source: "the README of xyutao/fscil@e76d37c"}

cub200:
  source: xyutao/fscil@e76d37c, script/
  settings:
    method: {session_epochs: 120}
  departures: *departures
  published: {first: 68.68, last: 26.28, source: "the README of xyutao/fscil@e76d37c"}
