"""What state is kept in: files, SQLite, Redis, and sets of keys."""
