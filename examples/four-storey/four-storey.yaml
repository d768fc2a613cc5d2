# The laboratory shear frame of Wang, Dong, Li and Otsuki (Georgia Tech). See docs/example-frame.md.
name: four-storey
description: The storey stiffnesses of a four-storey laboratory frame, from its measured sway modes.

simulator: {kind: frame, file: storeys.csv}

parameters:
  stiffness_*: {loguniform: [0.5, 2]}  # factors on the drawing's 10 lbf/in. The floors were weighed

design: {kind: sobol, samples: 5000}

measurement:
  kind: modal
  noise: {frequency: 0.2%, shape: 1%}  # the test's scatter alone. The model's error is inferred

method: {kind: updating, emulate: false}
