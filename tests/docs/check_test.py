"""The checker of the docs must be able to fail."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD = sys.argv.pop()


def check(text):
    with tempfile.TemporaryDirectory() as source:
        Path(source, "page.md").write_text(text)
        Path(source, "pod.yaml").write_text("limits:\n    rdma/mlx5-td: 8  # why\n")
        done = subprocess.run(
            [sys.executable, "-B", Path(__file__).with_name("check.py"), "--source", source,
             "--build", BUILD, "--links", "page.md"], capture_output=True, text=True)
    assert done.returncode == (1 if done.stdout else 0), done.stderr
    return done.stdout


def fence(kind, text):
    return f"```{kind}\n{text}\n```\n"


class CheckerTest(unittest.TestCase):
    def test_a_right_page_passes(self):
        page = [
            "# A `title`\n[here](#a-title) [there](pod.yaml)\n",
            fence("yaml config file=a/config.yaml", "resourcePrefix: example.com"),
            fence("sh", "file=a/config.yaml"),
            fence("sh", 'verbsharectl check-config "$file"'),
            fence("text output", "resourcePrefix:   …example.com…"),
            fence("sh", "verbshare-sim --devices 3 -- verbsharectl run -- ls /dev/infiniband"),
            fence("text output", "uverbs2"),
            fence("sh", "verbshare-hello"),
            fence("yaml", "limits:\n  rdma/mlx5-td: 8"),
            fence("sh manual", "modprobe mlx5_ib"),
        ]
        self.assertEqual(check("".join(page)), "")

    def test_each_fault_is_found_at_its_line(self):
        for text, expected in [
            (fence("sh", "false\ntrue"), "1: it failed"),
            (fence("sh", "true") + fence("sh", "false && true"), "4: it failed"),
            (fence("sh", "exit 0") + fence("sh", "true"), "1: it failed"),
            (fence("sh", "echo 1") + fence("text output", "2"), "4: `2` is not in the output"),
            (fence("sh", "verbshare-agent"), "1: it would use this machine's own"),
            (fence("sh manual", "verbsharectl status"), "1: nothing here is known to need"),
            (fence("sh cluster", "echo 'a"), "matching"),
            (fence("yaml config", "pool: []"), "did you mean pools?"),
            (fence("yaml topology", "device: []"), "unknown key"),
            (fence("yaml", "limits: 9"), "1: nothing runs a fence of kind `yaml`"),
            (fence("bash", "true"), "1: nothing runs"),
            (fence("", "true"), "1: nothing runs"),
            (fence("c", "int x = nothing;"), "1: it compiles neither"),
            (fence("yaml file=a", "a: b"), "1: no `sh` fence follows"),
            ("\n```text\n", "2: this fence is not closed"),
            ("[a](gone.md)", "1: gone.md is not a file"),
            ("# One\n[a](page.md#two)", "2: page.md#two names no heading"),
        ]:
            with self.subTest(text):
                self.assertIn(expected, check(text))


unittest.main()
