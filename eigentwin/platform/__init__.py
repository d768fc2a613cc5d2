"""Studies, parameters, designs, the three protocols, data sets and models."""
