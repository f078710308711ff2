"""The search for layouts. `finding` drives it; the other modules list layouts and put floors under them."""
