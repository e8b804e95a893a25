"""Infrastructure without models or task knowledge."""
