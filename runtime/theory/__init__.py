"""The papers' systems, on the formal model."""
