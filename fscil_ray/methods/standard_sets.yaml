# What the methods that train have in common on each standard set. A method's own file adds to it.
# CIFAR-100 and miniImageNet are trained from random weights, as ImageNet's have seen their classes.
cifar100:
  source: icoz69/CEC-CVPR2021@3a5d335, dataloader/cifar100/cifar.py
  settings:
    backbone: resnet20
    pretrained: false
    image_size: 32
    mean: [0.507, 0.487, 0.441]
    std: [0.267, 0.256, 0.276]
    method.cropping: padded

miniimagenet:
  source: icoz69/CEC-CVPR2021@3a5d335, dataloader/miniimagenet/miniimagenet.py
  settings: {backbone: resnet18, pretrained: false, image_size: 84}

cub200:
  source: icoz69/CEC-CVPR2021@3a5d335, dataloader/cub200/cub200.py
  settings: {backbone: resnet18, image_size: 224}

# An entry whose name ends in _vit takes the place of the plain one where the backbone is a ViT-B/16.
cifar100_vit: &vit
  source: DawnLIU35/FSCIL-ASP@024d9b9, exps/ and utils/data.py
  settings: {backbone: vit_base_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 224}

cub200_vit: *vit

imagenetr: *vit
