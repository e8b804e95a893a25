"""Networks and layers that several tasks use."""
