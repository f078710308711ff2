"""The stepsim command."""
