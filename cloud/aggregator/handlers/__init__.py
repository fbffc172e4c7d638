"""What each kind of entry does to the state. A handler returns the entry's effects."""
