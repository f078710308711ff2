"""From a pipeline order and costed blocks to the engine's tasks."""
