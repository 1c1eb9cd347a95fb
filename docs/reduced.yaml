# The reduced setting of the tables in accuracy.md.
method: {name: [frozen, cosine, savc, fgde], crop_size: 32, local_crops: 2}
image_size: 64
train: {epochs: 10, batch_size: 32}
draws: 10
