# The study of Noever-Castelos, Ardizzone and Balzani, Wind Energy Science 7 (2022), on a blade like theirs.
name: blade-paper
description: A 20 m blade with the paper's seven materials and 153 parameters, updated from noise-free modes.

simulator:
  kind: blade
  file: blade-20m.windio.yaml
  division_shift_m: 0.015  # about twice a workshop's tolerance
  discrepancies: false     # as in the paper, the model is taken for the truth

# 135 spline nodes of material constants, ±10 %, and six division points at three nodes each.

design: {kind: random, samples: 30000, seed: 0}

# No laboratory measures this: all six motions of every third node, without noise.
measurement:
  kind: modal
  noise: 0
  complete: true
  sensors:
    x: {position: &nodes {node: [2, 5, 8, 11, 14, 17, 20, 23, 26, 29, 32, 35, 38, 41, 44, 47, 50]}, direction: x}
    y: {position: *nodes, direction: y}
    z: {position: *nodes, direction: z}
    rx: {position: *nodes, direction: rx}
    ry: {position: *nodes, direction: ry}
    rz: {position: *nodes, direction: rz}

method: {kind: updating}  # `preset: paper` and `targets: sensitivity` give the paper's network and selection
