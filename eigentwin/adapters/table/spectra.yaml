# Classify your own spectra. Name your table below, then: eigentwin run spectra.yaml
name: spectra
description: The class of a spectrum, learnt from a table of labelled ones.

simulator:
  kind: table
  file: spectra.csv     # one spectrum per row, under a header of frequencies in Hz. This one is a simulated oscillator
  label: label          # the column to learn, or a list of them
  # group: specimen     # rows that share a specimen or a set-up stay in one fold. Required without a column called group;
  #                     # `none` states that all rows are independent
  # healthy: ok         # any other class raises the alarm. Default: healthy, undamaged or intact

# Measured spectra bring their own noise, so none is added.
measurement: {kind: spectrum, noise: 0}

method:
  kind: classification
  compare: [logistic]   # rivals, scored in the same folds: logistic, paper, paper-cnn
  miss_rate: 0.05       # the share of damaged cases that the alarm may miss
