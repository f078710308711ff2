"""Expert loads, capacity and placement, as pure array functions."""
