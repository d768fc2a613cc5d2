"""windIO 2.x blade files."""
