description: A square aluminium tube in three-point bending. A solid model is fused with 24 rosettes on its side.

simulator:
  kind: python
  function: model.py:simulate
  field: {components: [xx, yy, xy], unit: MPa, length_unit: mm, modulus_pa: 69e9, poisson: 0.33}

parameters:
  load: {uniform: [3000, 5000], unit: N}
  middle_x: {normal: [0, 2], unit: mm}  # where the tube's middle and its axis lie in the camera's coordinates
  axis_y: {normal: [0, 0.5], unit: mm}
  roll: {normal: [0, 0.02], unit: rad}  # of the tube in the picture
  window: {uniform: [1.3, 2.9], unit: mm}  # the standard deviation of a strain filter over 5 to 15 points
  lean: {normal: [0, 0.15]}             # the fraction by which the camera's wall carries more than its half
  nose_spread: {normal: [0, 0.15]}      # how far the pressure departs from the elastic one, towards an even one
  support_spread: {normal: [0, 0.15]}
  side_force: {normal: [0, 0.03]}       # as a fraction of the load
  friction: {normal: [0, 0.1]}          # at the supports

design: {kind: sobol, samples: 64}

measurement:
  kind: gauges
  noise: 50  # microstrain, which is usual for image correlation
  gauges:    # the measured points nearest to x = ±7.5, ±22.5, ±37.5 and ±52.5 mm, and y = 5, 0 and -5 mm
    A:
      position:
        x: [-0.05291, -0.037657, -0.022684, -0.007052, 0.00739, 0.022454, 0.037257, 0.05265]
        y: [0.005259, 0.004621, 0.004847, 0.005086, 0.005302, 0.004687, 0.004909, 0.005136]
    B:
      position:
        x: [-0.052962, -0.037697, -0.022728, -0.007099, 0.007343, 0.022406, 0.037208, 0.052601]
        y: [0.000006, 0.000285, -0.000309, -0.000025, 0.000236, -0.000333, -0.000067, 0.000208]
    C:
      position:
        x: [-0.052046, -0.037742, -0.022764, -0.007151, 0.007292, 0.022357, 0.037161, 0.052554]
        y: [-0.005229, -0.004918, -0.004607, -0.005137, -0.004831, -0.005353, -0.005041, -0.004722]

method: {kind: fusion}
