# A study of your own solver. Change model.py and this file, then: eigentwin run python.yaml
name: cantilever
description: The modulus, joint stiffness and tip mass of a cantilever, from five natural frequencies.

simulator:
  kind: python
  function: model.py:simulate        # a file beside this one, or package.module:function
  units: {frequencies_hz: Hz}
  # batched: true                    # the function takes and returns arrays, with the rows first
  # options: {elements: 12}          # passed to the function as keyword arguments
  # files: [mesh.h5]                 # inputs that compiled code opens; Python's own are found for you

# What is unknown, and what is known of it before the test: uniform, loguniform, normal, lognormal or fixed.
parameters:
  modulus: {uniform: [60.0e9, 80.0e9], unit: Pa}
  spring: {loguniform: [1.0e3, 3.0e4], unit: N m/rad}
  tip_mass: {uniform: [0.0, 0.2], unit: kg}

# Which rows are solved: random, lhs, sobol or factorial. Asking for more later solves only the new ones.
design: {kind: random, samples: 10000, seed: 0}

# What the test reads, and the standard deviation of its noise: relative (0.2%), or in the unit of the reading (0.05).
measurement: {kind: vector, noise: 0.2%}

method: {kind: updating}
