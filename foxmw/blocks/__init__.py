"""Recognises block pages."""
