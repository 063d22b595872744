"""SearchAdapter: maps of queries and documents under which a search ranks better."""
