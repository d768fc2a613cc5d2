simulator: {kind: python, function: "tasks.py:two_moons"}
parameters:
  parameter_1: {uniform: [-1, 1]}
  parameter_2: {uniform: [-1, 1]}
design: {kind: random, samples: 10000}
measurement: {kind: vector, noise: 0}
method: {kind: updating}
