# Updating a real blade from a laboratory's modal test.
name: blade
description: The IEA 15 MW reference blade, updated from a clamped and a free-free modal test.

simulator:
  kind: blade
  # file: my_blade.yaml    # any windIO 2.x turbine; by default the IEA 15 MW one that windIO ships
  division_shift_m: 0.02   # the position tolerance of a spar cap, a web or a reinforcement's edge
  discrepancies: true      # blade-wide factors, a flexible root, test masses and a model error
  sling_spans: [0.15, 0.7] # where the blade is suspended in the free-free test

# The simulator defines its parameters, which `eigentwin inspect` lists. To change some:
# parameters:
#   sensor_mass: {fixed: 85.0}
#   glass_triax_E11_*: {uniform: [0.95, 1.05]}

design: {kind: random, samples: 30000, seed: 0}

measurement:
  kind: modal
  noise: {frequency: 0.2%, shape: 2%}  # of each frequency, and of each mode's largest sensor reading
  weighings: {mass_kg: 0.5%, centre_of_gravity_m: 0.2%}
  sensors:  # rows of sensors, numbered from the root: flap_leading_1 to flap_leading_17, and so on
    flap_leading:
      position:
        span: &stations [0.08, 0.14, 0.2, 0.26, 0.32, 0.38, 0.44, 0.5, 0.56, 0.62, 0.68, 0.74, 0.8, 0.85, 0.9, 0.94, 0.98]
        chord: 0
      direction: flap
    flap_trailing: {position: {span: *stations, chord: 1}, direction: flap}
    edge: {position: {span: *stations, chord: 0}, direction: edge}

method: {kind: updating}
