# ruff: noqa: F821
include("$(PORT_DIR)/boards/manifest.py")
module("ssl.py")
