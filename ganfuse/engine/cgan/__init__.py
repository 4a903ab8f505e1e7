"""Class-conditional GANs: nets, objective, data, recipes and evaluation."""
