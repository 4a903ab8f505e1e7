"""Train conditional GANs and pix2pix, and deploy them."""
