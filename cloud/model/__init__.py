"""Records, settings, the log's entries and their effects: data that every part shares."""
