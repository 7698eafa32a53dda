"""foxmw's own HTTP client."""

from scrapy.http import Response

from foxmw.config.schema import ClientOptions
from foxmw.job import Job


class WebFetcher:
    def __init__(self, options: ClientOptions) -> None:
        self.options = options

    async def __call__(self, job: Job) -> Response:
        raise NotImplementedError

    async def close(self) -> None:
        pass
