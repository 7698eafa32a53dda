"""Credentials for a domain: API keys, OAuth 2 and the project's own login."""

from foxmw.middleware.auth.layer import Auth

__all__ = ["Auth"]
