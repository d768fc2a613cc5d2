simulator: {kind: python, function: "tasks.py:gaussian_linear_uniform"}
parameters:
  parameter_1: {uniform: [-1, 1]}
  parameter_2: {uniform: [-1, 1]}
  parameter_3: {uniform: [-1, 1]}
  parameter_4: {uniform: [-1, 1]}
  parameter_5: {uniform: [-1, 1]}
  parameter_6: {uniform: [-1, 1]}
  parameter_7: {uniform: [-1, 1]}
  parameter_8: {uniform: [-1, 1]}
  parameter_9: {uniform: [-1, 1]}
  parameter_10: {uniform: [-1, 1]}
design: {kind: random, samples: 10000}
measurement: {kind: vector, noise: 0}
method: {kind: updating}
