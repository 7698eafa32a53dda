"""Small pages made for these tests, after the way that vendors build theirs. All are model-labelled."""

from scrapy.http import HtmlResponse

from foxmw.middleware.block_detector.layer import find_block
from foxmw.middleware.block_detector.options import BlockDetectorOptions

PROSE = "<p>Plain words that fill an ordinary page of a site, and say nothing of note.</p>"


def html(title="", body="", head=""):
    return f"<!DOCTYPE html><html><head><title>{title}</title>{head}</head><body>{body}</body></html>"


def script(code="", src=None):
    return f'<script src="{src}"></script>' if src else f"<script>{code}</script>"


CHALLENGE = html("Just a moment...", script("window._cf_chl_opt={cType:'managed'}"))
WIDGET = '<div class="g-recaptcha" data-sitekey="k"></div>'


def verdict(body, status=200, headers=None, **options):
    """The name of the pattern that matches, or None."""
    body = body.encode() if isinstance(body, str) else body
    headers = {"Content-Type": "text/html", **(headers or {})}
    response = HtmlResponse("https://site.test/", status=status, headers=headers, body=body)
    signature = find_block(response, body, BlockDetectorOptions.checked(options, "test"))
    return signature and signature.name
