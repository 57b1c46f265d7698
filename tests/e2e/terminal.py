"""A real terminal, through a tmux server of the test's own."""

import shutil
import subprocess

import pytest
from harness import wait_until


class Terminal:
    def __init__(self, lab, width=120):
        if not shutil.which("tmux"):
            pytest.skip("needs tmux")
        self.lab = lab
        shell = "PS1='$ ' exec bash --norc --noprofile"
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", width, "-y", 60, shell)
        self.wait_for("$")

    def tmux(self, *words):
        command = ["tmux", "-S", "tmux.socket", *map(str, words)]
        options = {"cwd": self.lab.dir, "env": self.lab.env, "capture_output": True, "text": True}
        return subprocess.run(command, check=True, **options).stdout

    def type(self, line):
        self.tmux("send-keys", "-l", line)
        self.press("Enter")

    def press(self, key):
        self.tmux("send-keys", key)

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags).rstrip()

    def wait_for(self, text, count=1):
        wait_until(lambda: self.screen("-J").count(text) >= count, f"{count} x {text!r}")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.tmux("kill-server")
        wait_until(lambda: not self.lab.survivors())
