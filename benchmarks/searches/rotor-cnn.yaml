# A hyperparameter search for the 1-D CNN. The first trial has the paper's layers, on standardised lines.
extends: rotor
name: rotor-cnn
description: The CNN of Scholz et al. (2021) with a tuned architecture, in grouped folds.

method:
  members: [cnn]
  reduction: standard
  network: {layers: [20], filters: [40, 40, 20], kernel: 9, pooling: 6}
  training: {epochs: 100, patience: 100, learning_rate: 1.0e-3}

tuning:
  trials: 40
