"""SimPy: tasks, dependencies and shared links. Knows nothing of transformers."""
