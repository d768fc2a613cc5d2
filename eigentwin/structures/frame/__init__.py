"""A shear building: rigid floors on storeys that resist sway."""
