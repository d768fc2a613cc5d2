# The 720 damaged states of Scholz et al., Sensors 21(6):2005, 2021, and new rotors. docs/rotor.md has every key.
name: rotor
description: >-
  Whether a composite disc is damaged, where and how much, from its vibration spectra. Every rotor here is exactly
  nominal, so one whose material differs by a few per cent is called unfamiliar. For those, use rotor-scatter.

simulator:
  kind: rotor
  spins_percent: [51, 53, 56, 58, 59, 60, 63, 69, 76, 100]  # centrifugal loads after the indentation
  test_speed_rpm: 0                                         # every spectrum is taken at this speed

parameters:
  load: {values: [0, 8000, 12000, 16000, 20000], nominal: 0}  # N. With none, the rotor is new
  radius: {values: [0.075, 0.105, 0.135, 0.165, 0.195, 0.225]}
  angle: {values: [0, 45, 90]}
design: {kind: factorial}

measurement:
  kind: spectrum
  noise: 0.04          # of log10(power spectral density): about 120 averages
  known_level: false   # so neither the force nor the unit matters
  max_hz: 1000
  step_hz: 0.2
  drive: {position: {radius: 0.25, angle: 20}, direction: z}
  sensors:             # the columns rim_1 to rim_4 of a measurement file
    rim: {position: {radius: 0.25, angle: [20, 55, 130, 250]}, direction: z}

method:
  kind: classification
  miss_rate: 0.01
  presets:             # the paper's Table 2, where it differs from label to label
    paper:
      by_label:
        MAGN: {network: {layers: [5010, 1000, 100]}}
        DAM: {network: {layers: [6000, 1000, 100]}}
    paper-cnn:
      by_label:
        DAM: {network: {filters: [90, 90, 60], kernel: 3, pooling: 3}, training: {learning_rate: 1.0e-4, batch: 16}}
