"""A board's `time`, on a clock that only the test moves."""

import utime

now_us = 0
first_tick_ms = 0
calendar_s = 1_609_459_200  # Unix time at the start: a Pico W wakes in 2021
epoch_s = 0
timers = []


def run_to(t, held=False):
    """While `held`, as in a garbage collection, the timers' callbacks are left out."""
    global now_us
    while timers:
        timer = timers[0]
        for other in timers:
            if other.due < timer.due:
                timer = other
        if timer.due > t:
            break
        now_us = max(now_us, timer.due)
        timer.due += timer.period
        if not held:
            timer.callback(timer)
    now_us = max(now_us, t)


def ticks_ms():
    return first_tick_ms + now_us // 1000 & 0x3FFFFFFF


def ticks_us():
    return now_us & 0x3FFFFFFF


def ticks_add(ticks, delta):
    return ticks + delta & 0x3FFFFFFF


def ticks_diff(after, before):
    difference = after - before & 0x3FFFFFFF
    return difference - 0x3FFFFFFF - 1 if difference >> 29 else difference


def time_ns():
    return ((calendar_s - epoch_s) * 1_000_000 + now_us) * 1000


def gmtime(seconds):
    return utime.gmtime(seconds + epoch_s)


def sleep(_):
    pass


sleep_us = sleep
