cifar100:
  published: {first: 74.50, last: 49.97, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

miniimagenet:
  published: {first: 72.04, last: 49.19, source: "the tables of huangshuai0605/MoTiC@5dfa997"}

cub200:
  published: {first: 75.90, last: 52.64, source: "the tables of huangshuai0605/MoTiC@5dfa997"}
