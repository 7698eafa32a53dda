"""What Auth and Proxies share: spreading requests over keys or proxies, and routing round those that fail."""
