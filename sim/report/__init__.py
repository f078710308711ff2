"""Results for people: terminal, HTML and traces."""
