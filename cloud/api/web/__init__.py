"""The web app: its files, and the few routes that only it needs."""
