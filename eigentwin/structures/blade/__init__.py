"""A wind-turbine blade from a windIO file, as a beam of thin-walled composite sections."""
