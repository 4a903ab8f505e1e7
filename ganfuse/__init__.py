"""Train conditional GANs and pix2pix, and deploy them."""

__version__ = "0.1.0"
