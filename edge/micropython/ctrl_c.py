"""Hands a Ctrl-C from a callback to the loop.

MicroPython raises KeyboardInterrupt at the next jump of whatever Python is running. If that is a
timer's or a pin's callback, it prints the exception and drops it. One that has waited out a garbage
collection or a write to flash nearly always lands there. So each callback catches it and sets
`caught[0]`. It returns from within its `try`, since the end of one is a jump too.
"""

caught = bytearray(1)  # a hard interrupt may not allocate
