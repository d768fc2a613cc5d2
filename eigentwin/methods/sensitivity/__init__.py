"""Global sensitivity analysis: Sobol' indices of every output, and parameter selection based on them."""
