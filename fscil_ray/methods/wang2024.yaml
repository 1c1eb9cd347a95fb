# The authors tune a pretrained ViT-B/16 on every set, so its rows are ranked apart.
cifar100:
  source: xwangrs/Approximation_FSCIL-ECCV2024@668fcab, README.md and dataloader/
  settings:
    backbone: vit_base_patch16_224
    pretrained: true
    image_size: 224
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
    train: {epochs: 10, batch_size: 128, lr: 0.00001, warm_up: 0.5}
    method: {cropping: resized, auto_augment: imagenet}

miniimagenet:
  source: xwangrs/Approximation_FSCIL-ECCV2024@668fcab, README.md and dataloader/
  settings:
    backbone: vit_base_patch16_224
    pretrained: true
    image_size: 224
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
    train: {epochs: 30, batch_size: 128, lr: 0.000001, warm_up: 0.6667}
    method: {cropping: resized, auto_augment: imagenet}

cub200:
  source: xwangrs/Approximation_FSCIL-ECCV2024@668fcab, README.md and dataloader/
  settings:
    backbone: vit_base_patch16_224
    pretrained: true
    image_size: 224
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
    train: {epochs: 30, batch_size: 128, lr: 0.00001, warm_up: 0.6667}
    method: {cropping: resized, auto_augment: imagenet}
