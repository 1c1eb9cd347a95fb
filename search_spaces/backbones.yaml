# The FGDE paper's Table 3: accuracy against training and inference time. Its "MBConv hybrid" is
# not named, and we take CoAtNet. ResNet-20 has no pretrained weights. The batch is a quarter of
# FGDE's, as CoAtNet keeps 3.8 GB of activations an image in fp32, and about half that in bf16.
sampler: grid
tested: all
objective: [class_mean_accuracy, training_seconds, inference_ms]

config:
  method: fgde
  protocol: fgde
  seeds: 3
  train.batch_size: 16

search:
  backbone:
    - resnet18
    - resnet20
    - resnet50.tv_in1k
    - vgg19.tv_in1k
    - efficientnet_b0.ra_in1k
    - densenet121.tv_in1k
    - coatnet_nano_rw_224.sw_in1k
