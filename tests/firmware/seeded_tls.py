"""Certificates and handshakes that come from a seed.

Every key and nonce changes how long a board computes, and so all that happens to it afterwards.
"""

import _ssl
import ctypes
import random
from contextlib import contextmanager
from functools import partialmethod
from unittest.mock import patch

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from wellhead.cloud.server import certificates

_OPENSSL = ctypes.CDLL(getattr(_ssl, "__file__", None))
_Fill = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)


def issue(folder, hosts, seed):
    """The aggregator's own `certificates.issue`."""
    chance = random.Random(seed)
    sign = partialmethod(x509.CertificateBuilder.sign, ecdsa_deterministic=True)

    def make_key(curve):
        return ec.derive_private_key(chance.getrandbits(255), curve)

    with (
        patch.object(ec, "generate_private_key", make_key),
        patch.object(x509, "random_serial_number", lambda: chance.getrandbits(159)),
        patch.object(x509.CertificateBuilder, "sign", sign),
        patch("secrets.token_hex", lambda count: chance.randbytes(count).hex()),
    ):
        certificates.issue(folder, hosts)


@contextmanager
def random_bytes(seed):
    """Meanwhile, the random bytes of `ssl` depend only on `seed` and on how many it asks for.

    They do not depend on earlier draws, since how OpenSSL blinds its keys varies by processor.
    """

    @_Fill
    def fill(address, count):
        ctypes.memmove(address, random.Random(f"{seed} {count}").randbytes(count), count)
        return 1

    # A RAND_METHOD has the functions seed, bytes, cleanup, add, pseudorand and status.
    method = (_Fill * 6)(_Fill(), fill, _Fill(), _Fill(), fill, _Fill())
    use = getattr(_OPENSSL, "RAND_set_rand_method", lambda _: None)  # some Pythons hide it
    use(method)
    try:
        yield
    finally:
        use(None)
