# The elastic peak load of a pultruded column, from its deflections under a low test load.
name: column
description: >-
  The elastic peak load of a 6 × 6 inch pultruded column, from a flange profile and the mid-span deflection
  under 20 to 40 % of its critical load. Material failure is not modelled, and may come first.

simulator:
  kind: column
  # width_m, depth_m, flange and web describe another section; see docs/column.md
  shortening_m: 0.02     # far enough for every column to pass its peak
  stop_after_fall: 0.01  # the rest of the path is not needed
  # service_load_n: 100e3  # what load_share is a share of; by default each length's critical load

parameters:
  length_m: {uniform: [1.14, 3.42]}
  bow_ratio: {uniform: [-0.002, 0.002]}     # up to length/500, either way
  wave_m: {uniform: [-0.0005, 0.0005]}      # the local mode's largest movement
  flange_stiffness: {lognormal: [1, 0.02]}  # as known from coupons. Deflections say next to nothing of it, so
  web_stiffness: {lognormal: [1, 0.02]}     # widen these if you know less, and consider measurement.shortening
  load_share: {uniform: [0.2, 0.4]}

design: {kind: sobol, samples: 2400, seed: 0}

measurement:
  kind: profile
  noise: 1.0e-5  # of every gauge, in metres

method:
  kind: updating
  targets: [peak_load_n]
  given: [length_m, load_n]  # read from the file, or from --given
  # A small network: a larger one learns the stiffness scatter of single rows, and its bounds are too tight.
  network: {width: 16, depth: 1, couplings: 0}
  training: {epochs: 20}

gates:  # each allows for chance, and fails a model only when the test rows show it to be wrong
  low_holds_upper_peak_load_n: {min: 0.94}
  median_error_peak_load_n: {max: 0.02}
  coverage_90_upper: {min: 0.87}
  coverage_90_lower: {max: 0.97}
