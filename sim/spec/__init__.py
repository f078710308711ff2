"""What a user writes: frozen models, units, presets and the rules of a valid layout."""
