"""`wellhead bridge`: carries the messages of boards on serial ports to the broker."""
