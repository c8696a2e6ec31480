"""Runs an interactive program in a pseudo-terminal."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
import threading
import time

from .waiting import wait_until

ESCAPES_AND_SPACE = re.compile(r"\x1b\[[0-9;?<>=]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(\x07|\x1b\\)|\s")


class Terminal:
    """A program on a pseudo-terminal. `TestEnvironment` kills it on exit."""

    def __init__(self, test_env, *command):
        self._output = b""
        self._master_fd, slave_fd = pty.openpty()
        fcntl.ioctl(slave_fd, termios.TIOCSWINSZ, struct.pack("4H", 60, 200, 0, 0))
        streams = {"stdin": slave_fd, "stdout": slave_fd, "stderr": slave_fd}
        env = test_env.env | {"TERM": "xterm-256color"}
        self.process = subprocess.Popen(command, cwd=test_env.project, env=env, start_new_session=True, **streams)
        os.close(slave_fd)
        threading.Thread(target=self._read_output, daemon=True).start()

    def _read_output(self):
        with contextlib.suppress(OSError):
            while chunk := os.read(self._master_fd, 65536):
                self._output += chunk
        os.close(self._master_fd)
        self.process.wait()

    @property
    def text(self):
        """The output without escape sequences or whitespace, which programs often render as cursor movement."""
        return ESCAPES_AND_SPACE.sub("", self._output.decode(errors="replace"))

    def wait_for_text(self, expected_text, timeout=90):
        try:
            wait_until(lambda: expected_text.replace(" ", "") in self.text, repr(expected_text), timeout)
        except AssertionError as error:
            error.add_note(self.text[-3000:])
            raise

    def press_return(self):
        # Claude Code ignores keys for a short time after a dialog appears.
        time.sleep(2)
        os.write(self._master_fd, b"\r")
