"""Meta-learning as a plain PyTorch library: no web, queue or database code."""
