"""Fast forward passes for the BERT, MPNet and DINOv2 families."""
