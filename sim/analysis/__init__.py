"""Everything that is read off a finished simulation."""
