cifar100:
  source: xyutao/fscil@e76d37c, script/
  settings:
    method: {session_epochs: 70}
  departures: &departures
    - our own base training and session rate, as its scripts start from given weights
  published: {first: 64.10, last: 2.65, source: "the README of xyutao/fscil@e76d37c"}

miniimagenet:
  source: xyutao/fscil@e76d37c, script/
  settings:
    method: {session_epochs: 50}
  departures: *departures
  published: {first: 61.31, last: 1.40, source: "the README of xyutao/fscil@e76d37c"}

cub200:
  source: xyutao/fscil@e76d37c, script/
  settings:
    method: {session_epochs: 100}
  departures: *departures
  published: {first: 68.68, last: 17.18, source: "the README of xyutao/fscil@e76d37c"}
