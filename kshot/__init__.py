"""Few-shot adaptation from meta-learned initializations."""
