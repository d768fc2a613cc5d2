# Rotors that differ from each other and from their model, with damage anywhere.
extends: rotor
name: rotor-scatter
description: Damage of a composite disc whose stiffness, density, clamping and damping are not known exactly.

simulator:
  model_error: 0.01   # random errors in the frequencies, so that no label leans on the mesh's own error

parameters:
  loaded: {values: [0, 1], nominal: 0}   # half of the rotors are new
  load: {uniform: [8000, 20000]}
  radius: {uniform: [0.06, 0.24]}
  angle: {uniform: [-22.5, 112.5]}
  e1: {normal: [1, 0.03]}                # factors on the nominal values, each with its own scatter
  e2: {normal: [1, 0.03]}
  g12: {normal: [1, 0.03]}
  density: {normal: [1, 0.03]}
  clamping: {normal: [1, 0.03]}          # of the radius that the clamp holds
  damping: {lognormal: [0.005, 0.2]}
design: {kind: sobol, samples: 512}

method:
  breakdown: {stiffness_loss: [0.01, 0.03, 0.1]}   # the mean share of the matrix's stiffness that is lost
