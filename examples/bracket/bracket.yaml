name: bracket
description: An aluminium bracket's modulus and the stiffness of its support, from four natural frequencies.

simulator:
  kind: command
  templates: [bracket.inp]           # it includes mesh.inp
  steps: [[ccx, -i, bracket]]
  success: {text: Job finished}
  results: [bracket.dat]
  parser: parse.py:parse
  units: {frequencies_hz: Hz}
  time_limit_s: 120

parameters:
  modulus: {uniform: [60.0e9, 80.0e9], unit: Pa}
  support: {loguniform: [1.0e7, 1.0e9], unit: N/m}

design: {kind: sobol, samples: 300}
measurement: {kind: vector, noise: 0.5%}
method: {kind: updating}
