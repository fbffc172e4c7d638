"""What people ask of an aggregator: health, alarms, `why` and drafts. Nothing here changes it."""
