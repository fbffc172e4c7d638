"""Things to put on a Pico's I2C bus. All but `read` give whether they acknowledge."""


class Registers:
    """The usual sensor: the first byte written picks a register, and the rest follow on from it."""

    def __init__(self, values=None):
        self.memory = bytearray(256)
        for register, data in (values or {}).items():
            self.memory[register : register + len(data)] = data
        self._at = 0
        self._is_picking = False

    def start_write(self):
        self._is_picking = True
        return True

    def start_read(self):
        return True

    def write(self, byte):
        if self._is_picking:
            self._at, self._is_picking = byte, False
        else:
            self.memory[self._at] = byte
            self._at = (self._at + 1) % 256
        return True

    def read(self):
        byte, self._at = self.memory[self._at], (self._at + 1) % 256
        return byte
