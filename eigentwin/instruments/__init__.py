"""From a simulator's responses to what sensors read."""
