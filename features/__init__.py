"""Feature blocks: the registry, cross-fitting, search and selection."""
