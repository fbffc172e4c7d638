"""Control state: devices and their keys, tokens, and policies' versions and params."""
