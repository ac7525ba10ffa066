"""Coherent Galactic magnetic fields, in µG at positions in kpc."""
