"""Programs: building, running, storing and verifying them."""
