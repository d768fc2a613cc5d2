# The paper's protocol: its 720 states, one sensor without noise, and folds that ignore the groups.
# Its wide networks take about 30 CPU minutes. For a first look: --set method.training.epochs=5
extends: rotor
name: rotor-paper
description: The fully connected network of Scholz et al. (2021), scored as they score it.

parameters:
  load: {values: [8000, 12000, 16000, 20000]}

measurement:
  noise: 0
  known_level: true
  sensors:
    rim: {position: {angle: [20]}}

method:
  preset: paper        # or paper-cnn, or default
  labels: [RAD, ANG, MAGN, DAM]
  grouped: false
  # reduction: pca     # or every-30th, kpca, pca-lda, svd-lda
  # augment: true      # ten noisy copies of each training spectrum
