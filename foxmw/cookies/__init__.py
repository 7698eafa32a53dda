"""Cookies by RFC 6265: the parser, the jar and its file."""
