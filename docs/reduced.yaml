# The reduced setting of the tables in accuracy.md.
backbone: resnet18
image_size: 64
train: {epochs: 10, batch_size: 32}
method: {crop_size: 32, local_crops: 2, episodes: 2, session_epochs: 10, exemplars: 5}
protocol: {resize: pad, test_samples: 20}
