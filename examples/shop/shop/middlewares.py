import logging

logger = logging.getLogger(__name__)


async def log_slow_pages(job, fetch, seconds):
    """A whole middleware. foxmw.yaml gives it its place in the chain, and `seconds`."""
    response = await fetch(job)
    if job.latency and job.latency > seconds:
        logger.info("%s took %.1f s", response.url, job.latency)
    return response
