"""Pipeline orders as data, and their lowering to the engine's tasks."""
