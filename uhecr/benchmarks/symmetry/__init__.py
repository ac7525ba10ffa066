"""Section 2 of arXiv:2505.21042: does a Transformer learn the symmetry of its array?"""
