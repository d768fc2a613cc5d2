"""One field that was solved elsewhere, in proportion to the load. See docs/strain-and-fields.md."""
