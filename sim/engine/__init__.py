"""SimPy: tasks, dependencies and shared links. It knows nothing of transformers. Times are seconds."""
