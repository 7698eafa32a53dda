# The limits are the whole fleet's, however many workers there are.
middleware:
  concurrency: {per_domain: 3}
  ratelimit: {requests_per_sec: 10}
limiter:
  backend: redis
  failure_mode: closed
redis:
  url: ${REDIS_URL:-redis://localhost:6379/0}
