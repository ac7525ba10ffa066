"""Section 3 of arXiv:2505.21042: what does a Nyströmformer attend to on the sky?"""
