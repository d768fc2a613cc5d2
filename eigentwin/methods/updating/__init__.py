"""Model updating: the posterior of the parameters, from a conditional invertible network."""
