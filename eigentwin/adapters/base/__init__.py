"""Settings, code loading and response handling that the adapters share."""
