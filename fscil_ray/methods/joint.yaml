cifar100:
  published: {first: 64.10, last: 38.90, source: "the README of xyutao/fscil@e76d37c"}

miniimagenet:
  published: {first: 61.31, last: 36.80, source: "the README of xyutao/fscil@e76d37c"}

cub200:
  published: {first: 68.68, last: 35.60, source: "the README of xyutao/fscil@e76d37c"}
