# A hyperparameter search for the paper's cINN. The first trial has the settings under `method`.
# It needs a GPU, and has not been run at full size.
extends: blade-paper
name: blade-cinn
description: The cINN of Noever-Castelos et al. (2022) with tuned training settings.

method:
  preset: paper
  targets: sensitivity
  network: {initialisation: library}
  training:
    optimiser: adamw
    epochs: 80
    batch: 256
    learning_rate: 1.0e-3
    weight_decay: 0.1
    decay: cosine
    clip: 1.0
    averaging: 1.0

tuning:
  trials: 12
  space:
    training.learning_rate: {loguniform: [3.0e-4, 6.0e-3]}
    training.weight_decay: {loguniform: [0.01, 2.0]}
    training.averaging: {choice: [0.0, 1.0, 4.0]}
