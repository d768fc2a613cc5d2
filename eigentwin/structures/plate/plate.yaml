# The full stress field of a stiffened plate in compression, from a simulation and 24 rosettes.
# After Xu, Gao, Li, Bi, Liu and Tian, Aerospace 10(1):66, 2023.
name: plate
description: A hierarchical stiffened plate in compression, its stress field fused with 24 strain rosettes.

simulator:
  kind: plate
  length_m: 0.5    # of the skin, along the load
  width_m: 0.4
  skin_thickness_m: 0.0015
  # Evenly spaced blades, numbered from 1. Heights are above the skin.
  lengthwise: {count: 15, majors: [4, 8, 12], major_height_m: 0.010, minor_height_m: 0.005, thickness_m: 0.002}
  crosswise: {count: 19, majors: [4, 8, 12, 16], major_height_m: 0.010, minor_height_m: 0.005, thickness_m: 0.002}
  blocks: {height_m: 0.080, thickness_m: 0.015, offset_m: 0, grip_height_bottom_m: 0.070, grip_height_top_m: 0.065}
  edges: free      # or supported, by knife edges along the unloaded sides
  modulus_pa: 69.8e9
  poisson: 0.33
  load_n: 18000    # the ensemble spans a ninth of this to a fifth more
  element_size_m: 0.0085

# The simulator brings its parameters, which `eigentwin inspect` lists. To change some:
# parameters:
#   grip_width_*: {fixed: 0.1}
#   bow: {normal: [0.0002, 0.0001]}

design: {kind: sobol, samples: 128, seed: 0}

measurement:
  kind: gauges
  noise: 2%              # of each grid's reading
  loads: {load_n: 0.5%}  # a file may give the load too, positive in compression
  unit: microstrain      # of the columns whose header names none
  gauges:                # A1 to F4. The paper gives no coordinates: an even grid is assumed
    A: {kind: rectangular, face: smooth, position: {x: 91.667%, y: &columns [12.5%, 37.5%, 62.5%, 87.5%]}}
    B: {kind: rectangular, face: smooth, position: {x: 75%, y: *columns}}
    C: {kind: rectangular, face: smooth, position: {x: 58.333%, y: *columns}}
    D: {kind: rectangular, face: smooth, position: {x: 41.667%, y: *columns}}
    E: {kind: rectangular, face: smooth, position: {x: 25%, y: *columns}}
    F: {kind: rectangular, face: smooth, position: {x: 8.333%, y: *columns}}

method:
  kind: fusion
  hot_spot_length_m: 0.02
  model_error: auto   # inferred from each measurement
  layout_error: 0.05  # how far the grid's size may be off. Set 0 if the gauges' positions were measured
  compare: [paper, cokriging, hybrid, additive, multiplicative, gauges]  # scored beside the default
  points: [1500, 3000, 4800]  # of the nominal field, for those baselines
  # The preset `paper`, as tuned on simulated plates (docs/plate.md).
  network: {optimiser: adamw, learning_rate: 0.0072, first_width: 67, last_width: 60, depth: 5, dropout: 0,
    fields: 64, gauged_fraction: 0.8, reinitialise: false, tuning_rate: 1}
  # Real readings, on which every method is cross-validated. For another plate, give its own, or null.
  measured:
    source: Xu et al., Aerospace 10(1):66, 2023, Table 2, at 18 kN
    caveat: >-
      The paper gives neither the gauges' coordinates nor the grips' width. The idea of a grip narrower than
      the plate came from these same readings, which flatters every method that uses the simulation.
    readings: {load_n: 18000,
      A1_mises_mpa: 21.33, A2_mises_mpa: 31.99, A3_mises_mpa: 31.86, A4_mises_mpa: 23.00,
      B1_mises_mpa: 20.37, B2_mises_mpa: 26.50, B3_mises_mpa: 26.34, B4_mises_mpa: 20.42,
      C1_mises_mpa: 19.58, C2_mises_mpa: 25.01, C3_mises_mpa: 25.35, C4_mises_mpa: 19.68,
      D1_mises_mpa: 19.13, D2_mises_mpa: 24.78, D3_mises_mpa: 24.93, D4_mises_mpa: 20.09,
      E1_mises_mpa: 17.89, E2_mises_mpa: 26.31, E3_mises_mpa: 27.04, E4_mises_mpa: 17.89,
      F1_mises_mpa: 18.59, F2_mises_mpa: 31.81, F3_mises_mpa: 32.00, F4_mises_mpa: 20.64}

# tuning: {trials: 24}  # searches the network of the preset `paper` again
