"""The board's shell: links, clock, flash, and the drivers that use `machine`."""
