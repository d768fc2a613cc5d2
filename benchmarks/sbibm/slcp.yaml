simulator: {kind: python, function: "tasks.py:slcp"}
parameters:
  parameter_1: {uniform: [-3, 3]}
  parameter_2: {uniform: [-3, 3]}
  parameter_3: {uniform: [-3, 3]}
  parameter_4: {uniform: [-3, 3]}
  parameter_5: {uniform: [-3, 3]}
design: {kind: random, samples: 10000}
measurement: {kind: vector, noise: 0}
method: {kind: updating}
