"""robots.txt: asking for it, and reading it."""
