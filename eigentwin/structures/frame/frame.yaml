# The storey stiffnesses of a shear building, from its sway modes.
name: frame
description: A made-up three-storey building, updated from the frequencies and shapes of its sway modes.

simulator:
  kind: frame
  file: frame.csv  # a row for each storey: its stiffness, and the mass of the floor on top of it

parameters:  # factors on the table's values
  stiffness_*: {loguniform: [0.5, 2]}
  # mass_*: {lognormal: [1, 0.05]}  # modes fix only stiffness over mass, so this widens every answer

design: {kind: sobol, samples: 10000}

measurement:
  kind: modal
  noise: {frequency: 2%, shape: 5%}  # the test's scatter alone. The model's error is inferred
  # sensors: {floor_1: {index: 0}, floor_3: {index: 2}}  # by default there is one on every floor

method: {kind: updating}
