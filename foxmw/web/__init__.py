"""A browser's rules for redirects and referrers."""
