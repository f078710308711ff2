"""The model as operators with FLOPs, bytes, saved tensors and parameters, as one rank holds them."""
