"""Ordered downloader middlewares for Scrapy: no limit broken, no page lost."""

from foxmw.chain import Chain, Middleware
from foxmw.client import Client
from foxmw.errors import *
from foxmw.events import Event
from foxmw.job import Fetcher, Job
