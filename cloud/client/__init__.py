"""Asking one aggregator, or several, over HTTP."""
