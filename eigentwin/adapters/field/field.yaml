# The stress everywhere, from one finite-element result and a few strain gauges.
description: A cantilever strip, its computed stress field fused with strain gauges.

simulator:
  kind: field
  file: strip.csv      # or .frd, .vtu or another of meshio's formats
  name: s              # which field. Leave it out, and the message lists them
  # step: last         # counted from 1, if the file has several
  # unit: MPa          # of stress or strain, and
  # length_unit: mm    # of the coordinates, where the file does not state them
  modulus_pa: 210e9
  poisson: 0.3

# parameters:
#   load_factor: {uniform: [-2, 2]}   # how far the field may be scaled; by default 0.1 to 2

measurement:
  kind: gauges
  noise: 1%            # of each reading, or a number of microstrain
  gauges:              # positions are in metres. A list makes a row: T1, T2, T3
    T: {kind: single, position: {x: [0.02, 0.08, 0.14], y: 0.012}, direction: x}
    B: {kind: single, position: {x: [0.02, 0.11], y: -0.012}, direction: x}
    R: {kind: rectangular, position: {x: 0.05, y: 0}, direction: x, normal: z}
  # channels: {T1: DMS_1}   # where a log has other names

method:
  kind: fusion
  model_error: 0.1     # how far you expect the field to be off. The intervals start from it
  # hot_spot_length_m: 0.005
