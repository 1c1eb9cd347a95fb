"""Batched image operations on the device. Images are float tensors (..., 3, H, W) in [0, 1]."""
