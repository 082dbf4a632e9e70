"""The learner that tunes adapters inside a pretrained encoder."""
