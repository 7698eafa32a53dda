"""All that touches Scrapy's engine."""
