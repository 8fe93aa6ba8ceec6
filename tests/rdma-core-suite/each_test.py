"""Runs each of rdma-core's tests in a fork of its own, and writes a line of JSON for it.

usage: each_test.py SUITE_DIRECTORY DEVICE REGEX RESULTS_FILE

So a test that hangs or crashes costs no other, and what a test forgets to close ends with it.
"""

import contextlib
import json
import os
import random
import re
import select
import signal
import sys
import tempfile
import time
import unittest

HANG_SECONDS = 120


def load_tests(directory, device):
    sys.path[:0] = [directory, f"{directory}/tests"]
    sys.argv[1:] = ["--dev", device]
    from args_parser import parser
    parser.parse_args()
    import tests
    # The tests import it when they need it, and it loads slowly.
    with contextlib.suppress(unittest.SkipTest):
        import tests.mlx5_prm_structs
    for module in tests.__test_modules__:
        for case in unittest.defaultTestLoader.loadTestsFromModule(module):
            yield from case


def run_here(test):
    random.seed(test.id() + os.environ.get("VERBSHARE_TEST_SEED", "1"))
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    for outcome, found in ("failed", result.errors + result.failures), ("skipped", result.skipped):
        if found:
            return {"outcome": outcome, "detail": found[0][1].strip()[-2000:]}
    return {"outcome": "passed", "detail": ""}


def run_in_a_fork(test):
    with tempfile.TemporaryFile("w+") as answer:
        child = os.fork()
        if child == 0:
            try:
                os.setsid()
                json.dump(run_here(test), answer)
                answer.flush()
            finally:
                os._exit(0)
        ending = os.pidfd_open(child)
        ended = select.select([ending], [], [], HANG_SECONDS)[0]
        os.close(ending)
        os.killpg(child, signal.SIGKILL)
        if not ended:
            return {"outcome": "hung", "detail": f"no end in {HANG_SECONDS} s"}
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        answer.seek(0)
        return json.loads(answer.read() or "null") or {"outcome": "failed", "detail": f"crashed: {status}"}


def main(directory, device, only, results_file):
    # A module also holds the cases that it imports from another.
    tests = {test.id().removeprefix("tests."): test for test in load_tests(directory, device)}
    with open(results_file, "w") as results:
        for name, test in tests.items():
            if re.search(only, name):
                started = time.monotonic()
                result = run_in_a_fork(test)
                seconds = round(time.monotonic() - started, 2)
                print(json.dumps({"test": name, **result, "seconds": seconds}), file=results, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
