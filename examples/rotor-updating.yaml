# A posterior over where and how hard the rotor was indented: the `updating` method on the `rotor` simulator.
#   eigentwin run examples/rotor-updating.yaml
extends: rotor
description: The radius, angle and load of an indentation, from the spectra of a rotor that was then spun.

simulator:
  spins_percent: [60]   # one state for each rotor
  rings: 12             # a coarser mesh and fewer modes, so that the example runs in minutes
  sectors: 64
  modes: 25

parameters:
  load: {uniform: [8000, 20000]}
  radius: {uniform: [0.075, 0.225]}
  angle: {uniform: [0, 90]}
design: {kind: sobol, samples: 800}

measurement: {max_hz: 640, step_hz: 2}

method: {kind: updating, resimulate: 0}
