"""How each scheduled request ends, and the list of those that were lost."""
