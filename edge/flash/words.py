"""Names that MicroPython's rp2 and esp32 firmware hold already, and that the agent does not use.

A board keeps every other name that it meets in its heap, for good, at about 18 bytes each. So an
image's own names are replaced by these. One that a firmware lacks only costs what any name does.
"""

WORDS = """
abs_tol acos acosh acquire addr addressof addrsize align alloc_emergency_exception_buf allocate_lock
appendleft argv ARRAY asinh atan atan2 atanh AUTO BF_LEN BF_POS BFINT16 BFINT32 BFINT8 BFUINT16
BFUINT32 BFUINT8 BIG_ENDIAN bitstream blit bootloader bound_method buffering bytearray_at byteorder
bytes_at CancelledError center chdir closure cmath copysign coro cosh crc8 cur_task deepsleep
deflate DeflateIO deleter deque dht_readinto dict_view difference difference_update disable
disable_irq doc dupterm_notify ellipse enable_irq erf erfc errorcode execfile expm1 fabs factorial
fill_rect firstbit FLOAT32 FLOAT64 fmod framebuf FrameBuffer FrameBuffer1 frexp fromhex gamma
get_ident getcwd getrandbits getter getvalue GS2_HMSB GS4_HMSB GS8 GZIP heap_lock heap_unlock hline
I2C I2S ilistdir imag indices INT INT16 INT32 INT64 INT8 intersection intersection_update isalpha
isclose isenabled isinf islower isnan isspace issubset issuperset isupper iterable iterator keepends
ldexp lgamma libc_ver lightsleep LITTLE_ENDIAN localtime locked LockType log2 LONG LONGLONG LSB
mem16 mem8 mem_info memaddr miso mkfs mktime modf MONO_HLSB MONO_HMSB MONO_VLSB mosi MSB MVLSB
namedtuple NATIVE nodename NoneType onewire opt_level OrderedDict peek pend_throw ph_key pixel polar
polarity poly popitem popleft ps1 ps2 PTR PWRON_RESET python_compiler qstr_info radians randint
randrange RAW readbit readbyte readfrom readfrom_into readfrom_mem readfrom_mem_into readonly rect
rel_tol reset_cause RGB565 rindex rmdir rpartition rsplit sck scl scroll sda seed sendbreak sep
setter SHORT sinh sizeof soft_reset SoftI2C SoftSPI SPI splitlines stack_size stack_use
start_new_thread statvfs StringIO sub symmetric_difference symmetric_difference_update sync sysname
tan tanh Task TaskQueue tau ticks_cpu time_pulse_us to_bytes trunc txdone uctypes UINT UINT16 UINT32
UINT64 UINT8 ULONG ULONGLONG uname unhexlify uniform union unique_id unlink USHORT usys version_info
VfsFat VfsLfs2 vline VOID WDT_RESET write_readinto writebit writebyte writeto writeto_mem writevto
ZLIB
""".split()  # noqa: SIM905
