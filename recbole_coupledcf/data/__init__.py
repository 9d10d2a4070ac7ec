"""From typed frames to a task: events, attributes, filters and splitters. No RecBole, no torch."""
