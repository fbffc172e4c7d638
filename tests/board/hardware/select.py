"""A board's `select`. Its waits move the test's clock, and give the test its turn.

The test sends a line of Python, and is answered when the board has run up to `until_us`.
"""

import sys
import time

import uselect
from uselect import POLLERR, POLLHUP, POLLIN, POLLOUT  # noqa: F401

until_us = 0
stride_us = 0  # waits last at least this long, for tests of days


class poll:
    def __init__(self):
        self._real = real = uselect.poll()
        self.register, self.unregister = real.register, real.unregister

    def poll(self, wait_ms):
        global until_us
        if time.now_us >= until_us:
            print("#")
            line = sys.stdin.readline()
            if not line:
                raise KeyboardInterrupt
            if line[0].isdigit():
                until_us = time.now_us + 1000 * int(line)
            else:
                exec(line, dict(sys.modules, modules=sys.modules))
        events = self._real.poll(0)
        wait_us = 10 if events else max(10, 1000 * wait_ms, stride_us)
        time.run_to(min(until_us, time.now_us + wait_us))
        return events

    ipoll = poll
