"""A model as operators with FLOPs, bytes and saved tensors, split over ranks."""
