"""A result or a comparison for people: in the terminal, as Markdown and as one HTML page."""
