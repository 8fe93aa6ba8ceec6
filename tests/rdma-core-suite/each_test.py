"""Runs rdma-core's tests, and writes a line of JSON for each.

usage: each_test.py SUITE_DIRECTORY DEVICE REGEX RESULTS_FILE

Each module runs in a fork. After a test that hangs or crashes, another fork runs the rest.
"""

import contextlib
import functools
import gc
import importlib
import json
import os
import random
import re
import signal
import sys
import time
import traceback
import unittest
from multiprocessing import Pipe

HANG_SECONDS = int(os.environ.get("VERBSHARE_TEST_PATIENCE", 240))


def load_modules(directory, device):
    sys.path[:0] = [directory, f"{directory}/tests"]
    sys.argv[1:] = ["--dev", device]
    importlib.import_module("args_parser").parser.parse_args()
    # Several modules import this in their tests, and it loads slowly.
    with contextlib.suppress(unittest.SkipTest):
        importlib.import_module("tests.mlx5_prm_structs")
    # Each test runs `ls` and `ip` once for each GID, which in a VM would take most of the time.
    base = importlib.import_module("tests.base").RDMATestCase
    for name in "get_net_name", "get_ip_mac_address":
        setattr(base, name, staticmethod(functools.cache(getattr(base, name))))
    return importlib.import_module("tests").__test_modules__


def tests_in(module):
    """Each one's name and how to make it. A module also holds the cases that it imports."""
    for case in unittest.defaultTestLoader.loadTestsFromModule(module):
        for test in case:
            if type(test).__module__ == module.__name__:
                yield test.id().removeprefix("tests."), type(test)


def run_here(name, case):
    random.seed(name + os.environ.get("VERBSHARE_TEST_SEED", "1"))
    result = unittest.TestResult()
    unittest.TestSuite([case(name.rpartition(".")[2])]).run(result)
    for outcome, found in ("failed", result.errors + result.failures), ("skipped", result.skipped):
        if found:
            return outcome, found[0][1].strip()[-2000:]
    return "passed", ""


def be_the_fork(tests, answers):
    try:
        os.setsid()
        for test in tests:
            answer = run_here(*test)
            gc.collect()  # closes what the test left open
            answers.send(answer)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def run_in_a_fork(tests):
    """Yields the outcome and its detail for each test, up to one that hangs or crashes."""
    answers, forks_end = Pipe(duplex=False)
    child = os.fork()
    if child == 0:
        be_the_fork(tests, forks_end)
    forks_end.close()
    try:
        for _ in tests:
            if not answers.poll(HANG_SECONDS):
                yield "hung", f"no end in {HANG_SECONDS} s"
                return  # with no wait, since it may be stuck in the kernel
            yield answers.recv()
    except EOFError:
        yield "failed", "the process crashed"
    finally:
        os.killpg(child, signal.SIGKILL)
    os.waitpid(child, 0)


def main(directory, device, only, results_file):
    modules = load_modules(directory, device)
    gc.freeze()
    with open(results_file, "w", buffering=1) as results:
        for module in modules:
            left = [test for test in tests_in(module) if re.search(only, test[0])]
            while left:
                started = time.monotonic()
                for outcome, detail in run_in_a_fork(left.copy()):
                    seconds, started = time.monotonic() - started, time.monotonic()
                    row = {"test": left.pop(0)[0], "outcome": outcome, "detail": detail, "seconds": seconds}
                    print(json.dumps(row), file=results)


if __name__ == "__main__":
    main(*sys.argv[1:])
