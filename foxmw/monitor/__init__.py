"""How a crawl explains itself."""
