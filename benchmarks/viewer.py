"""The viewer, in Chromium."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from measure import program


@contextmanager
def _serving(runs: str, peaks: list[int]) -> Iterator[str]:
    env = {"PATH": os.defpath, "HOME": runs}
    argv = [program("Rollcage"), "view", runs, "--port", "0", "--no-open"]
    server = subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    assert server.stdout
    try:
        yield server.stdout.readline().strip()
    finally:
        server.send_signal(signal.SIGINT)
        peaks.append(os.wait4(server.pid, 0)[2].ru_maxrss * 1024)
        server.returncode = 0


def viewing(runs: str, episodes: int) -> Iterator[tuple[str, str]]:
    """`runs` has the runs `a` and `b`. Each time is from the command's start until the page is drawn."""
    from playwright.sync_api import sync_playwright

    visits = [
        ("`view` of one, the first time", "run?run=a", ".grid a"),
        ("The same, once indexed", "run?run=a", ".grid a"),
        ("Its table of episodes", "episodes?run=a", f"#total:has-text('{episodes:,} episodes')"),
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for label, address, drawn in visits:
            page, peaks = browser.new_page(), list[int]()
            started = time.monotonic()
            with _serving(runs, peaks) as url:
                page.goto(f"{url}#/{address}")
                page.wait_for_selector(drawn, timeout=300_000)
                seconds = time.monotonic() - started
            page.close()
            yield label, f"{seconds:.1f} s, {peaks[0] / 1e6:.0f} MB"
