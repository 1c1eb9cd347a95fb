# As rebuilt for TOPIC's tables, with about 400 base images in all.
cifar100:
  source: xyutao/fscil@e76d37c, script/
  settings:
    method: {session_epochs: 70, exemplars: 6}
  departures: &departures
    - our own base training and session rate, as its scripts start from given weights
  published: {first: 64.10, last: 13.73, source: "the README of xyutao/fscil@e76d37c"}

miniimagenet:
  source: xyutao/fscil@e76d37c, script/
  settings:
    method: {session_epochs: 100, exemplars: 6}
  departures: *departures
  published: {first: 61.31, last: 17.21, source: "the README of xyutao/fscil@e76d37c"}

cub200:
  source: xyutao/fscil@e76d37c, script/
  settings:
    method: {session_epochs: 100, exemplars: 4}
  departures: *departures
  published: {first: 68.68, last: 21.16, source: "the README of xyutao/fscil@e76d37c"}
