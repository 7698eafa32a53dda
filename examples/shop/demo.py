"""Runs `scrapy crawl catalog` with foxmw and with stock Scrapy, each on its own copy of the shop, and compares them."""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from server import CHALLENGE_TITLE, PRODUCTS, RATE, open_shop

HERE = Path(__file__).resolve().parent
OUTPUT = HERE / "output"
# Stock Scrapy would download the public suffix list, and a proxy could not reach the shop.
OFFLINE = {"TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "", "no_proxy": "127.0.0.1"}
STOCK = ["DOWNLOADER_MIDDLEWARES={}"]
ENTRANTS = {
    "foxmw": [],
    "stock": [*STOCK, "LOG_FILE=output/stock.log"],
    "stock, tuned": [*STOCK, f"DOWNLOAD_DELAY={1 / RATE}", "RETRY_TIMES=10", "LOG_FILE=output/stock-tuned.log"],
}
NOTES = f"""
The shop allows {RATE} requests a second, and sometimes answers with a challenge page whose status is 200.
foxmw and stock run on their defaults. Only tuned stock knows the limit: DOWNLOAD_DELAY={1 / RATE}, RETRY_TIMES=10.

foxmw's report: {(OUTPUT / "report.html").as_uri()}"""


def crawl(name, products):
    """One entrant's column, from its feed and from what the shop saw."""
    feed = OUTPUT / f"{name.replace(', ', '-')}.json"
    command = [sys.executable, "-m", "scrapy", "crawl", "catalog", "-O", str(feed), "-s", "LOG_FILE_APPEND=0"]
    command += [f"--set={setting}" for setting in ENTRANTS[name]]
    with open_shop(products=products) as shop:
        started = time.monotonic()
        if subprocess.run([*command, "-a", f"url={shop.url}"], cwd=HERE, env=os.environ | OFFLINE).returncode:
            sys.exit(f"The crawl with {name} failed. Its log is above, or in {OUTPUT}.")
        seconds = time.monotonic() - started
    items = json.loads(feed.read_text())
    return {
        f"products scraped, of {products}": len({item["name"] for item in items if item["price"]}),
        "challenge pages parsed as items": sum(item["name"] == CHALLENGE_TITLE for item in items),
        "requests sent": shop.statuses.total(),
        "requests refused with 429": shop.statuses[429],
        "seconds, with start-up": f"{seconds:.1f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--products", type=int, default=PRODUCTS, help="how many the shop has")
    products = parser.parse_args().products
    OUTPUT.mkdir(exist_ok=True)
    with ThreadPoolExecutor() as pool:
        columns = list(pool.map(lambda name: crawl(name, products), ENTRANTS))
    print("\n" + " " * 32 + "".join(f"{name:>14}" for name in ENTRANTS))
    for row in columns[0]:
        print(f"{row:32}" + "".join(f"{column[row]:>14}" for column in columns))
    print(NOTES)


if __name__ == "__main__":
    main()
