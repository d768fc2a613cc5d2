# The study of Tzimas and Barbero, Buildings 14 (2024) 1128: is a column sensitive to its imperfections?
name: column-paper
description: >-
  The paper's 3,775 pultruded columns, classed as imperfection-sensitive or not from their length and a flange
  profile. Material failure is not modelled.

simulator:
  kind: column
  solver: reduced  # one small model per length serves its 25 imperfections
  band: 0.05       # folds hold out whole bands of slenderness this wide

parameters:
  length_m: {uniform: [1.14, 3.42]}  # slenderness 0.5 to 1.5
  bow_m: {values: &sizes [1.0e-5, 5.0e-5, 1.0e-4, 2.0e-4, 5.0e-4]}
  wave_m: {values: *sizes}
  bow_ratio: {fixed: 0}
  "*_stiffness": {fixed: 1}
  load_share: {fixed: 0.3}

design: {kind: factorial, levels: {length_m: 151}}

measurement: {kind: profile, features: fourier, noise: 0}

method:
  kind: classification
  presets:
    # The paper's 151 features, with the filtered profile reduced to its size.
    default: {members: [logistic], readings: [length_m, root of wave]}
    paper:  # the paper gives no widths or learning rate
      readings: [length_m, flange_m]  # the 151 features as they are
      reduction: standard
      network: {layers: [128, 64, 32, 16]}
      training: {epochs: 100, batch: 100, learning_rate: 1.0e-3}
    with-midspan: {base: default, readings: [length_m, root of wave, root of bow]}
    length-only: {base: default, readings: [length_m]}
  compare: [paper, with-midspan, length-only]
  breakdown: {slenderness: [0.8, 1.2]}
