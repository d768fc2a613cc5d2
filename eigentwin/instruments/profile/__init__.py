"""The profile instrument: a flange tip read along a column under a test load."""
