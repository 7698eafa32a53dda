"""Runs `scrapy crawl catalog` with foxmw and with stock Scrapy, each on its own copy of the shop, and compares them."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from server import CHALLENGE_TITLE, PRODUCTS, RATE, open_shop

HERE = Path(__file__).resolve().parent
OUTPUT = HERE / "output"
# Stock Scrapy would download the public suffix list, and a proxy could not reach the shop.
OFFLINE = {"TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "", "no_proxy": "127.0.0.1"}
STOCK = ["DOWNLOADER_MIDDLEWARES={}"]
KILLED = "foxmw, killed"
ENTRANTS = {
    "foxmw": [],
    KILLED: ["JOBDIR=output/job", "LOG_FILE=output/foxmw-killed.log", 'FOXMW={"monitor": {"report": null}}'],
    "stock": [*STOCK, "LOG_FILE=output/stock.log"],
    "stock, tuned": [*STOCK, f"DOWNLOAD_DELAY={1 / RATE}", "RETRY_TIMES=10", "LOG_FILE=output/stock-tuned.log"],
}
NOTES = f"""
The shop allows {RATE} requests a second, and sometimes answers with a challenge page whose status is 200.
foxmw and stock run on their defaults. Only tuned stock knows the limit: DOWNLOAD_DELAY={1 / RATE}, RETRY_TIMES=10.
The killed run has a JOBDIR. It gets SIGKILL halfway, and then the same command again.

foxmw's report: {(OUTPUT / "report.html").as_uri()}"""


def crawl(name, products):
    """One entrant's column, from its feed and from what the shop saw."""
    feed = OUTPUT / f"{name.replace(', ', '-')}.jsonl"
    command = [sys.executable, "-m", "scrapy", "crawl", "catalog", "-o", str(feed)]
    command += [f"--set={setting}" for setting in ENTRANTS[name]]
    with open_shop(products=products) as shop:
        started = time.monotonic()
        start = partial(subprocess.Popen, [*command, "-a", f"url={shop.url}"], cwd=HERE, env=os.environ | OFFLINE)
        if name == KILLED:
            with start() as process:
                while shop.statuses[200] < products / 2 and process.poll() is None:
                    time.sleep(0.01)
                process.kill()
        if start().wait():
            sys.exit(f"The crawl with {name} failed. Its log is above, or in {OUTPUT}.")
        seconds = time.monotonic() - started
    items = [json.loads(line) for line in feed.read_text().splitlines()]
    scraped = [item["name"] for item in items if item["price"]]
    return {
        f"products scraped, of {products}": len(set(scraped)),
        "challenge pages parsed as items": sum(item["name"] == CHALLENGE_TITLE for item in items),
        "products scraped twice": len(scraped) - len(set(scraped)),
        "requests sent": shop.statuses.total(),
        "requests refused with 429": shop.statuses[429],
        "seconds, with start-up": f"{seconds:.1f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--products", type=int, default=PRODUCTS, help="how many the shop has")
    products = parser.parse_args().products
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir()
    with ThreadPoolExecutor() as pool:
        columns = list(pool.map(lambda name: crawl(name, products), ENTRANTS))
    print("\n" + " " * 32 + "".join(f"{name:>15}" for name in ENTRANTS))
    for row in columns[0]:
        print(f"{row:32}" + "".join(f"{column[row]:>15}" for column in columns))
    print(NOTES)


if __name__ == "__main__":
    main()
