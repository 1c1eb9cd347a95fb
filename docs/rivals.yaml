# The reduced setting of the comparison with the rivals in accuracy.md.
backbone: vit_small_patch14_dinov2.lvd142m
image_size: 84
precision: fp32
train: {epochs: 20, batch_size: 24}
method: {session_epochs: 5, session_lr: 0.05, prompt_momentum: 1}
