"""Feature extractors: any timm model by name, and ResNet-20."""
