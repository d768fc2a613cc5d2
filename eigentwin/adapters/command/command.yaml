# A study of any solver program. Change this file, the input template and parse.py, then: eigentwin run command.yaml
name: tie-rod
description: The force in a tie rod and its bending stiffness, from four natural frequencies.

simulator:
  kind: command
  templates: [rod.inp]               # each {{ name }} in them becomes that parameter's value
  files: [solver.py]                 # copied as they are. Files that a deck includes are found for you
  steps:                             # lists of words, run in turn in a private directory. There is no shell
    - ["{{ python }}", solver.py, rod.inp, rod.out]
    # - [ccx, -i, rod]
    # - [abaqus, job=rod, "cpus={{ cores }}", interactive]
  success: {file: rod.out, text: ANALYSIS COMPLETE}   # many solvers end with exit status 0 whatever happened
  results: [rod.out]                 # archived, so that fixing the parser costs no solves
  parser: parse.py:parse
  units: {frequencies_hz: Hz}
  time_limit_s: 60                   # then the solver and all its processes are ended, and the row has failed
  # cores: 4                         # reserved for each solve
  # at_once: 2                       # at most this many solves at a time, such as your licences
  # transient: {patterns: [no tokens left], attempts: 8, wait_s: 5}   # retried. The default knows licence faults

# What is unknown, and what is known of it before the test: uniform, loguniform, normal, lognormal or fixed.
parameters:
  force: {uniform: [20.0e3, 80.0e3], unit: N}
  modulus: {normal: [200.0e9, 15.0e9], unit: Pa}

# Asking for more rows later solves only the new ones.
design: {kind: sobol, samples: 300, seed: 0}

# What the test reads, and the standard deviation of its noise: relative (0.5%), or in the unit of the reading (0.05).
measurement: {kind: vector, noise: 0.5%}

method: {kind: updating}
