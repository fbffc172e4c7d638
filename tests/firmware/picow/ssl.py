"""Releases freeze an `ssl` from micropython-lib around the native `tls`. This has its interface."""

import tls
from tls import *  # noqa: F403


class SSLContext:
    def __init__(self, protocol):
        self._native = tls.SSLContext(protocol)
        self._native.verify_mode = tls.CERT_NONE

    @property
    def verify_mode(self):
        return self._native.verify_mode

    @verify_mode.setter
    def verify_mode(self, mode):
        self._native.verify_mode = mode

    def load_verify_locations(self, cafile=None, cadata=None):
        if cafile:
            with open(cafile, "rb") as file:
                cadata = file.read()
        self._native.load_verify_locations(cadata)

    def wrap_socket(self, sock, **options):
        return self._native.wrap_socket(sock, **options)
