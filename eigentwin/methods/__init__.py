"""Methods that learn from arrays, and their training loop."""
