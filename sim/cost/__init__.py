"""The cost of a program on a cluster: seconds for each op, micro-batch and rank, as the engine's tasks."""
