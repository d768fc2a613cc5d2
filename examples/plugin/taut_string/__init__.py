"""A package that adds a simulator, a method and a study to eigentwin."""
