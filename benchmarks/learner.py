"""The learned rate against servers that do not publish their limits, in virtual time.

python -m benchmarks.learner [--seeds N] [--first-seed N]
"""

import argparse
import logging
from functools import partial
from random import Random
from statistics import mean

from tests.support.hidden_limits import (
    bad_pages,
    bucket,
    concurrency_cap,
    fixed_window,
    outage,
    penalty_box,
    simulate,
    sliding_window,
    strays,
)


def servers(seed, hold):
    """Each kind of server: its name, itself, the pages, the latency, and the ideal time.

    With no limit, the ideal is the same crawl with no learner, which still obeys every hold. With one, it
    includes a `hold` for each stray or bad URL.
    """
    random = Random(seed)
    k, phase = random.uniform(0.8, 1.25), random.random()
    for rate, burst, pages in [
        (0.2, 1, 300), (0.2, 10, 300), (2, 5, 60), (2, 5, 1000), (20, 1, 3000), (20, 5, 600),
        (20, 5, 6000), (20, 100, 3000), (200, 20, 12000),
    ]:  # fmt: skip
        name = f"Bucket, {rate}/s, burst {burst}"
        yield name, bucket(rate * k, burst), pages, 0.02, (pages - burst) / (rate * k)
    yield "Bucket, 10/s, burst 5, slow answers", bucket(10 * k, 5), 2000, 0.4, 200 / k
    yield "Bucket, 10/s, counts refusals", bucket(10 * k, 5, counts_refused=True), 2000, 0.02, 200 / k
    for size, seconds, pages in [(10, 1, 2000), (60, 60, 1200), (600, 60, 6000)]:
        ideal, terms = (pages / size - 1) * seconds * k, f"{size} in {seconds} s"
        server = fixed_window(size, seconds * k, phase)
        yield f"Fixed window, {terms}", server, pages, 0.02, ideal - phase * seconds * k
        yield f"Sliding window, {terms}", sliding_window(size, seconds * k), pages, 0.02, ideal
    server = sliding_window(50, 10 * k, counts_refused=True)
    yield "Sliding window, 50 in 10 s, counts refusals", server, 2000, 0.02, 390 * k
    for most in (1, 4):
        yield f"At most {most} at once", concurrency_cap(most), 2000, 0.2 * k, 400 * k / most
    yield "20/s falls to 5/s", bucket(20 * k, 5, later=(60 / k, 5 * k)), 2200, 0.02, 260 / k
    yield "5/s rises to 20/s", bucket(5 * k, 5, later=(60 / k, 20 * k)), 4300, 0.02, 260 / k
    yield "10/s is lifted", bucket(10, 5, later=(60 * k, 1e6)), 10000, 0.1, 60 * k + (10000 - 600 * k) / 80
    yield "10/s appears", bucket(1e6, 5, later=(60 * k, 10)), 7000, 0.1, 60 * k + (7000 - 4800 * k) / 10
    yield "Bucket, 10/s, then shut for 10 s", penalty_box(bucket(10 * k, 10), 10), 3000, 0.02, 300 / k
    yield "Bucket, 10/s, down for 2 minutes", outage(60, 120, bucket(10 * k, 5)), 2000, 0.02, 200 / k + 120
    yield "Four proxies, a bucket of 5/s each", [bucket(5 * k, 5) for _ in range(4)], 2000, 0.02, 99 / k
    for share in (0.01, 0.03):
        yield f"No limit, {share:.0%} stray 429s", strays(share, seed), 3000, 0.1, None
        server = strays(share, seed, bucket(10 * k, 5))
        yield f"Bucket, 10/s, {share:.0%} stray 429s", server, 2000, 0.02, 200 / k + 2000 * share * hold
    for share in (0.01, 0.05, 0.1):
        bad = set(random.sample(range(1, 2000), round(2000 * share)))
        yield f"No limit, {share:.0%} of URLs always 429", bad_pages(bad), 2000, 0.05, None
        ideal = (2000 - len(bad)) / (10 * k) + len(bad) * hold
        yield f"Bucket, 10/s, {share:.0%} of URLs always 429", bad_pages(bad, bucket(10 * k, 5)), 2000, 0.02, ideal


def four_hosts(seed):
    """Buckets of 4 to 48 a second with 30 s of pages each. Two send Retry-After. The last sets the time."""
    random = Random(seed)
    rates = [random.uniform(low, low * 1.5) for low in (4, 8, 16, 32)]
    random.shuffle(rates)
    results = [
        simulate(bucket(rate, 5), int(rate * 30), retry_after=host % 2, seed=4 * seed + host, load=0.008)
        for host, rate in enumerate(rates)
    ]
    refused = sum(result.refused for result in results) / sum(result.sent for result in results)
    return (
        30 / max(result.seconds for result in results),
        refused,
        sum(len(result.lost) for result in results),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=2000)
    arguments = parser.parse_args()
    logging.disable()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    rows, lessons, sent = {}, 0, 0
    for retry_after in (False, True):
        for seed in seeds:
            for name, server, pages, latency, known in servers(seed, hold=retry_after):
                crawl = partial(simulate, server, pages, retry_after=retry_after, latency=latency, seed=seed)
                result = crawl(proxies=len(server) if isinstance(server, list) else 0)
                ideal = known or crawl(learn=False).seconds
                lost = len(set(result.lost) - getattr(server, "bad", set()))
                runs = rows.setdefault((name, pages), ([], []))[retry_after]
                runs.append((ideal / result.seconds, result.refused / result.sent, lost))
                lessons, sent = lessons + len(result.rates), sent + result.sent
    print("| Server | Pages | Speed | Refused | Speed, with Retry-After | Refused | Pages lost |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for (name, pages), columns in rows.items():
        cells = [f"{mean(r[0] for r in runs):.0%} | {mean(r[1] for r in runs):.1%}" for runs in columns]
        lost = sum(run[2] for runs in columns for run in runs)
        print(f"| {name} | {pages:,} | {' | '.join(cells)} | {lost} |")
    print(f"\nThe rate changed after {lessons / sent:.1%} of requests.")
    speeds, refused, lost = zip(*map(four_hosts, range(seeds.start, seeds.start + 10 * len(seeds))), strict=True)
    print(
        f"Four hosts, {len(speeds)} seeds: speed {mean(speeds):.0%} (worst {min(speeds):.0%}), "
        f"refused {mean(refused):.1%} (worst {max(refused):.1%}), {sum(lost)} pages lost."
    )


if __name__ == "__main__":
    main()
