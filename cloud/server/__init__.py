"""The aggregator as a process: its start, its brokers, its backups and its check-up."""
