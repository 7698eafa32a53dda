middleware:
  custom:
    - {class: shop.middlewares.log_slow_pages, after: metrics, options: {seconds: 0.5}}

spiders:
  # Every product. It is not told the shop's limit, so foxmw learns it from the 429s.
  catalog:
    monitor: {report: output/report.html}

  # Only the products that no earlier run scraped, at a pace that the shop never refuses.
  new_products:
    middleware:
      concurrency: {per_domain: 2}
      ratelimit: {requests_per_sec: 15}
      deltafetch: {strategy: skip_seen}
