"""The modal instrument: frequencies and mode shapes at named sensors, and weighings."""
