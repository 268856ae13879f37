"""Alignment: one latent space for crystals and their properties."""
