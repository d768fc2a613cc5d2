simulator: {kind: python, function: "simulators.py:simulate_roller_beam"}
parameters:
  roller_m: {uniform: [0.03, 0.2]}
design: {kind: sobol, samples: 500}
measurement: {kind: vector, noise: {f1_hz: 0.03, f2_hz: 1.3}}  # the scatter between repeats of a step
method: {kind: updating}
