"""The tests' spider, measured until its process ends, so that work done at the close counts too."""

import atexit
import json
import re
import time
from pathlib import Path

from scrapy.exceptions import CloseSpider

from tests.support import spider


class MeasuredSpider(spider.PlanSpider):
    def parse(self, response):
        yield from super().parse(response)
        if len(self.pages) == self.plan.get("stop_after"):
            raise CloseSpider

    def closed(self, reason):
        started = time.process_time()
        # Not ru_maxrss, which starts at the size of the parent process.
        peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        super().closed(reason)
        atexit.register(self._finish_report, peak_kb / 1024, reporting=time.process_time() - started)

    def _finish_report(self, peak_mb, reporting):
        cpu = time.process_time() - self.began[0] - reporting
        self.report.write_text(json.dumps({**json.loads(self.report.read_text()), "cpu": cpu, "peak_mb": peak_mb}))
