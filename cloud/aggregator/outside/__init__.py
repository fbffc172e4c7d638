"""Outside data as the log has it: tables, other people's streams and queued webhooks."""
