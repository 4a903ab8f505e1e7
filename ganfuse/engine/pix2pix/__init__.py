"""Paired image-to-image translation (Isola et al., arXiv 1611.07004)."""
