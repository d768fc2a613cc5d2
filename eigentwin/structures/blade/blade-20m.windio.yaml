# A 20 m glass-fibre blade designed for eigentwin's study `blade-paper`. It has the seven materials and the
# six division points of Noever-Castelos, Ardizzone and Balzani (2022), whose own blade is not public.
# The density, ply thickness, E11 and G12 of Biax90 and Triax are the paper's; every other number is ours.
windIO_version: '2.0'
name: eigentwin 20 m blade
assembly: {number_of_blades: 3}
components:
  blade:
    reference_axis:
      x: {grid: [0, 0.2, 0.4, 0.6, 0.8, 1], values: [0, 0, -0.04, -0.17, -0.42, -0.8]}
      y: {grid: [0, 1], values: [0, 0]}
      z: {grid: [0, 1], values: [0, 20]}
    outer_shape:
      chord:
        grid: &stations [0, 0.04, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.96, 1]
        values: [1.2, 1.2, 1.6, 2.02, 2.2, 2.02, 1.72, 1.45, 1.22, 1.02, 0.84, 0.66, 0.5, 0.22]
      twist:
        grid: *stations
        values: [14, 14, 14, 13.5, 12, 8.2, 5.4, 3.5, 2.2, 1.2, 0.4, -0.3, -0.6, -0.7]
      rthick:
        grid: *stations
        values: [1, 1, 0.68, 0.47, 0.38, 0.3, 0.26, 0.24, 0.22, 0.2, 0.18, 0.18, 0.18, 0.18]
      section_offset_y:
        grid: *stations
        values: [0.6, 0.6, 0.688, 0.758, 0.77, 0.687, 0.585, 0.493, 0.415, 0.347, 0.286, 0.224, 0.17, 0.075]
      airfoils:
        - {name: circle, spanwise_position: 0.0}
        - {name: circle, spanwise_position: 0.04}
        - {name: naca2438, spanwise_position: 0.2}
        - {name: naca4424, spanwise_position: 0.5}
        - {name: naca4418, spanwise_position: 0.8}
        - {name: naca4418, spanwise_position: 1.0}
    structure:
      anchors:
        - name: TE
          start_nd_arc: {grid: [0, 1], values: [0, 0]}
          end_nd_arc: {grid: [0, 1], values: [1, 1]}
        - name: LE
          start_nd_arc:
            grid: *stations
            values: [0.5, 0.5, 0.504, 0.507, 0.507, 0.509, 0.51, 0.51, 0.51, 0.509, 0.508, 0.508, 0.508, 0.508]
        - name: spar_cap_ss
          start_nd_arc:
            grid: *stations
            values: [0.208, 0.208, 0.234, 0.26, 0.274, 0.282, 0.278, 0.272, 0.27, 0.267, 0.264, 0.259, 0.272, 0.258]
          end_nd_arc:
            grid: *stations
            values: [0.292, 0.292, 0.309, 0.327, 0.337, 0.352, 0.361, 0.37, 0.374, 0.379, 0.384, 0.39, 0.376, 0.389]
        - name: spar_cap_ps
          start_nd_arc:
            grid: *stations
            values: [0.708, 0.708, 0.695, 0.679, 0.669, 0.656, 0.647, 0.638, 0.633, 0.628, 0.622, 0.616, 0.63, 0.617]
          end_nd_arc:
            grid: *stations
            values: [0.792, 0.792, 0.77, 0.746, 0.732, 0.726, 0.73, 0.736, 0.738, 0.74, 0.742, 0.747, 0.734, 0.748]
        - name: trailing_ss
          start_nd_arc: {anchor: {name: TE, handle: start_nd_arc}}
          end_nd_arc:
            grid: *stations
            values: [0.053, 0.053, 0.047, 0.041, 0.039, 0.043, 0.05, 0.058, 0.062, 0.065, 0.068, 0.073, 0.061, 0.087]
        - name: trailing_ps
          start_nd_arc:
            grid: *stations
            values: [0.947, 0.947, 0.953, 0.959, 0.961, 0.957, 0.95, 0.942, 0.938, 0.935, 0.932, 0.927, 0.939, 0.913]
          end_nd_arc: {anchor: {name: TE, handle: end_nd_arc}}
        - name: leading_ss
          start_nd_arc:
            grid: *stations
            values: [0.468, 0.469, 0.477, 0.483, 0.484, 0.485, 0.482, 0.478, 0.475, 0.472, 0.468, 0.465, 0.471, 0.454]
          end_nd_arc: {anchor: {name: LE, handle: start_nd_arc}}
        - name: leading_ps
          start_nd_arc: {anchor: {name: LE, handle: start_nd_arc}}
          end_nd_arc:
            grid: *stations
            values: [0.532, 0.531, 0.532, 0.531, 0.529, 0.534, 0.538, 0.542, 0.544, 0.546, 0.548, 0.552, 0.546, 0.563]
      webs:  # one under each edge of the spar caps
        - name: fore_web
          start_nd_arc: {anchor: {name: spar_cap_ss, handle: end_nd_arc}}
          end_nd_arc: {anchor: {name: spar_cap_ps, handle: start_nd_arc}}
          anchors:
            - name: fore_web_height
              start_nd_arc: {grid: [0, 1], values: [0, 0]}
              end_nd_arc: {grid: [0, 1], values: [1, 1]}
        - name: aft_web
          start_nd_arc: {anchor: {name: spar_cap_ss, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: spar_cap_ps, handle: end_nd_arc}}
          anchors:
            - name: aft_web_height
              start_nd_arc: {grid: [0, 1], values: [0, 0]}
              end_nd_arc: {grid: [0, 1], values: [1, 1]}
      layers:  # from the outside in
        - name: biax90_outer
          material: Biax90
          start_nd_arc: {anchor: {name: TE, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: TE, handle: end_nd_arc}}
          n_plies: &biax90_plies
            grid: [0, 0.12, 0.13, 0.37, 0.38, 1]
            values: [3, 3, 2, 2, 1, 1]
          thickness: &biax90
            grid: [0, 0.12, 0.13, 0.37, 0.38, 1]
            values: [0.001953, 0.001953, 0.001302, 0.001302, 0.000651, 0.000651]
        - name: triax_outer
          material: Triax
          start_nd_arc: {anchor: {name: TE, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: TE, handle: end_nd_arc}}
          n_plies: &triax_plies
            grid: [0, 0.12, 0.13, 0.37, 0.38, 0.62, 0.63, 1]
            values: [4, 4, 3, 3, 2, 2, 1, 1]
          thickness: &triax
            grid: [0, 0.12, 0.13, 0.37, 0.38, 0.62, 0.63, 1]
            values: [0.003688, 0.003688, 0.002766, 0.002766, 0.001844, 0.001844, 0.000922, 0.000922]
        - name: root
          material: Flange
          start_nd_arc: {anchor: {name: TE, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: TE, handle: end_nd_arc}}
          n_plies:
            grid: [0, 0.025, 0.06, 0.12, 0.2, 0.28]
            values: [45, 45, 22, 9, 3, 0]
          thickness:
            grid: [0, 0.025, 0.06, 0.12, 0.2, 0.28]
            values: [0.045, 0.045, 0.022, 0.009, 0.003, 0]
        - name: spar_cap_ss
          material: UD
          start_nd_arc: {anchor: {name: spar_cap_ss, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: spar_cap_ss, handle: end_nd_arc}}
          n_plies: &cap_plies
            grid: [0.02, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 1]
            values: [0, 16, 28, 30, 26, 20, 12, 5, 1]
          thickness: &cap
            grid: [0.02, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 1]
            values: [0, 0.01328, 0.02324, 0.0249, 0.02158, 0.0166, 0.00996, 0.00415, 0.00083]
        - name: spar_cap_ps
          material: UD
          start_nd_arc: {anchor: {name: spar_cap_ps, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: spar_cap_ps, handle: end_nd_arc}}
          n_plies: *cap_plies
          thickness: *cap
        - name: trailing_ss
          material: UD
          start_nd_arc: {anchor: {name: TE, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: trailing_ss, handle: end_nd_arc}}
          n_plies: &band_plies
            grid: [0.03, 0.12, 0.3, 0.55, 0.8, 1]
            values: [0, 8, 8, 5, 2, 1]
          thickness: &band
            grid: [0.03, 0.12, 0.3, 0.55, 0.8, 1]
            values: [0, 0.00664, 0.00664, 0.00415, 0.00166, 0.00083]
        - name: trailing_ps
          material: UD
          start_nd_arc: {anchor: {name: trailing_ps, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: TE, handle: end_nd_arc}}
          n_plies: *band_plies
          thickness: *band
        - name: leading_ss
          material: Flange
          start_nd_arc: {anchor: {name: leading_ss, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: LE, handle: start_nd_arc}}
          n_plies: &flange_plies
            grid: [0.03, 0.1, 0.5, 1]
            values: [0, 4, 3, 1]
          thickness: &flange
            grid: [0.03, 0.1, 0.5, 1]
            values: [0, 0.004, 0.003, 0.001]
        - name: leading_ps
          material: Flange
          start_nd_arc: {anchor: {name: LE, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: leading_ps, handle: end_nd_arc}}
          n_plies: *flange_plies
          thickness: *flange
        - name: trailing_core_ss
          material: Balsa
          start_nd_arc: {anchor: {name: trailing_ss, handle: end_nd_arc}}
          end_nd_arc: {anchor: {name: spar_cap_ss, handle: start_nd_arc}}
          thickness: &balsa
            grid: [0.05, 0.12, 0.35, 0.6, 0.85, 0.97]
            values: [0, 0.02, 0.02, 0.012, 0.006, 0]
        - name: trailing_core_ps
          material: Balsa
          start_nd_arc: {anchor: {name: spar_cap_ps, handle: end_nd_arc}}
          end_nd_arc: {anchor: {name: trailing_ps, handle: start_nd_arc}}
          thickness: *balsa
        - name: leading_core_ss
          material: Foam
          start_nd_arc: {anchor: {name: spar_cap_ss, handle: end_nd_arc}}
          end_nd_arc: {anchor: {name: leading_ss, handle: start_nd_arc}}
          thickness: &foam
            grid: [0.05, 0.12, 0.35, 0.6, 0.85, 0.97]
            values: [0, 0.015, 0.015, 0.01, 0.005, 0]
        - name: leading_core_ps
          material: Foam
          start_nd_arc: {anchor: {name: leading_ps, handle: end_nd_arc}}
          end_nd_arc: {anchor: {name: spar_cap_ps, handle: start_nd_arc}}
          thickness: *foam
        - name: triax_inner
          material: Triax
          start_nd_arc: {anchor: {name: TE, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: TE, handle: end_nd_arc}}
          n_plies: *triax_plies
          thickness: *triax
        - name: biax90_inner
          material: Biax90
          start_nd_arc: {anchor: {name: TE, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: TE, handle: end_nd_arc}}
          n_plies: *biax90_plies
          thickness: *biax90
        - name: fore_web_face_1
          material: Biax45
          web: fore_web
          start_nd_arc: {anchor: {name: fore_web_height, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: fore_web_height, handle: end_nd_arc}}
          n_plies: &web_face_plies
            grid: [0.05, 0.37, 0.38, 0.74, 0.75, 0.96]
            values: [3, 3, 2, 2, 1, 1]
          thickness: &web_face
            grid: [0.05, 0.37, 0.38, 0.74, 0.75, 0.96]
            values: [0.001875, 0.001875, 0.00125, 0.00125, 0.000625, 0.000625]
        - name: fore_web_core
          material: Foam
          web: fore_web
          start_nd_arc: {anchor: {name: fore_web_height, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: fore_web_height, handle: end_nd_arc}}
          thickness: &web_core
            grid: [0.05, 0.5, 0.96]
            values: [0.015, 0.012, 0.006]
        - name: fore_web_face_2
          material: Biax45
          web: fore_web
          start_nd_arc: {anchor: {name: fore_web_height, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: fore_web_height, handle: end_nd_arc}}
          n_plies: *web_face_plies
          thickness: *web_face
        - name: aft_web_face_1
          material: Biax45
          web: aft_web
          start_nd_arc: {anchor: {name: aft_web_height, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: aft_web_height, handle: end_nd_arc}}
          n_plies: *web_face_plies
          thickness: *web_face
        - name: aft_web_core
          material: Foam
          web: aft_web
          start_nd_arc: {anchor: {name: aft_web_height, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: aft_web_height, handle: end_nd_arc}}
          thickness: *web_core
        - name: aft_web_face_2
          material: Biax45
          web: aft_web
          start_nd_arc: {anchor: {name: aft_web_height, handle: start_nd_arc}}
          end_nd_arc: {anchor: {name: aft_web_height, handle: end_nd_arc}}
          n_plies: *web_face_plies
          thickness: *web_face
airfoils:  # NACA four-digit thickness, added upright to the camber line
  - name: circle
    rthick: 1.0
    coordinates:
      x: &chordwise
        [1, 0.9976, 0.9904, 0.9785, 0.9619, 0.941, 0.9157, 0.8865, 0.8536, 0.8172, 0.7778, 0.7357, 0.6913,
        0.6451, 0.5975, 0.549, 0.5, 0.451, 0.4025, 0.3549, 0.3087, 0.2643, 0.2222, 0.1828, 0.1464, 0.1135,
        0.0843, 0.059, 0.0381, 0.0215, 0.0096, 0.0024, 0, 0.0024, 0.0096, 0.0215, 0.0381, 0.059, 0.0843,
        0.1135, 0.1464, 0.1828, 0.2222, 0.2643, 0.3087, 0.3549, 0.4025, 0.451, 0.5, 0.549, 0.5975, 0.6451,
        0.6913, 0.7357, 0.7778, 0.8172, 0.8536, 0.8865, 0.9157, 0.941, 0.9619, 0.9785, 0.9904, 0.9976, 1]
      y:
        [0, 0.049, 0.0975, 0.1451, 0.1913, 0.2357, 0.2778, 0.3172, 0.3536, 0.3865, 0.4157, 0.441, 0.4619,
        0.4785, 0.4904, 0.4976, 0.5, 0.4976, 0.4904, 0.4785, 0.4619, 0.441, 0.4157, 0.3865, 0.3536, 0.3172,
        0.2778, 0.2357, 0.1913, 0.1451, 0.0975, 0.049, 0, -0.049, -0.0975, -0.1451, -0.1913, -0.2357,
        -0.2778, -0.3172, -0.3536, -0.3865, -0.4157, -0.441, -0.4619, -0.4785, -0.4904, -0.4976, -0.5,
        -0.4976, -0.4904, -0.4785, -0.4619, -0.441, -0.4157, -0.3865, -0.3536, -0.3172, -0.2778, -0.2357,
        -0.1913, -0.1451, -0.0975, -0.049, 0]
  - name: naca2438
    rthick: 0.38
    coordinates:
      x: *chordwise
      y:
        [0.004, 0.0052, 0.0089, 0.0148, 0.023, 0.033, 0.0448, 0.058, 0.0722, 0.0873, 0.1028, 0.1185, 0.134,
        0.1489, 0.163, 0.1758, 0.1871, 0.1964, 0.2035, 0.2078, 0.209, 0.2068, 0.2012, 0.1923, 0.1801,
        0.1648, 0.1467, 0.1262, 0.1036, 0.0794, 0.0539, 0.0273, 0, -0.0269, -0.052, -0.0752, -0.0964,
        -0.1152, -0.1316, -0.1453, -0.1561, -0.1641, -0.1691, -0.1714, -0.171, -0.1683, -0.1635, -0.1567,
        -0.1482, -0.1383, -0.1273, -0.1156, -0.1034, -0.091, -0.0787, -0.0666, -0.0551, -0.0443, -0.0344,
        -0.0256, -0.0181, -0.012, -0.0076, -0.0049, -0.004]
  - name: naca4424
    rthick: 0.24
    coordinates:
      x: *chordwise
      y:
        [0.0025, 0.0035, 0.0065, 0.0113, 0.0179, 0.026, 0.0354, 0.046, 0.0574, 0.0693, 0.0815, 0.0936,
        0.1055, 0.1168, 0.1273, 0.1367, 0.1448, 0.1512, 0.1559, 0.1583, 0.1579, 0.1548, 0.1491, 0.1407,
        0.1301, 0.1174, 0.103, 0.0872, 0.0704, 0.053, 0.0353, 0.0176, 0, -0.0166, -0.0315, -0.0446, -0.0559,
        -0.0653, -0.0728, -0.0784, -0.0822, -0.0843, -0.0849, -0.084, -0.0821, -0.0793, -0.0759, -0.0718,
        -0.067, -0.0617, -0.056, -0.0502, -0.0444, -0.0387, -0.0332, -0.028, -0.0231, -0.0186, -0.0146,
        -0.011, -0.008, -0.0057, -0.0039, -0.0029, -0.0025]
  - name: naca4418
    rthick: 0.18
    coordinates:
      x: *chordwise
      y:
        [0.0019, 0.0027, 0.0052, 0.0092, 0.0146, 0.0214, 0.0292, 0.0379, 0.0473, 0.0571, 0.0671, 0.0771,
        0.0868, 0.096, 0.1044, 0.1119, 0.1183, 0.1233, 0.1269, 0.1286, 0.1279, 0.125, 0.1198, 0.1126,
        0.1036, 0.0929, 0.081, 0.0681, 0.0546, 0.0408, 0.027, 0.0133, 0, -0.0124, -0.0232, -0.0324, -0.0401,
        -0.0462, -0.0508, -0.054, -0.0557, -0.0562, -0.0556, -0.0542, -0.0521, -0.0496, -0.0469, -0.0439,
        -0.0405, -0.0369, -0.0331, -0.0293, -0.0256, -0.0221, -0.0188, -0.0158, -0.013, -0.0105, -0.0083,
        -0.0064, -0.0048, -0.0035, -0.0026, -0.0021, -0.0019]
materials:  # of the three components of E, G and nu, the beam model reads E11, E22, G12 and nu12
  - name: UD  # unidirectional glass: spar caps and trailing-edge bands
    orth: 1
    rho: 1950.0
    E: [44000.0e+6, 14500.0e+6, 12000.0e+6]
    G: [3700.0e+6, 3400.0e+6, 3400.0e+6]
    nu: [0.3, 0.3, 0.3]
    ply_t: 0.00083
  - name: Biax45  # ±45° glass: the faces of the webs
    orth: 1
    rho: 1875.0
    E: [11300.0e+6, 11300.0e+6, 12000.0e+6]
    G: [12000.0e+6, 3400.0e+6, 3400.0e+6]
    nu: [0.63, 0.3, 0.3]
    ply_t: 0.000625
  - name: Biax90  # 0/90° glass: the shell's face sheets
    orth: 1
    rho: 1875.0
    E: [26430.0e+6, 26430.0e+6, 12000.0e+6]
    G: [3464.0e+6, 3400.0e+6, 3400.0e+6]
    nu: [0.12, 0.3, 0.3]
    ply_t: 0.000651
  - name: Triax  # 0/±45° glass: the shell's face sheets
    orth: 1
    rho: 1875.0
    E: [29873.0e+6, 13400.0e+6, 12000.0e+6]
    G: [6918.0e+6, 3400.0e+6, 3400.0e+6]
    nu: [0.47, 0.3, 0.3]
    ply_t: 0.000922
  - name: Flange  # glass laminate of the root and of the bonding flanges
    orth: 1
    rho: 1900.0
    E: [31000.0e+6, 13500.0e+6, 12000.0e+6]
    G: [6500.0e+6, 3400.0e+6, 3400.0e+6]
    nu: [0.44, 0.3, 0.3]
    ply_t: 0.001
  - name: Balsa  # end-grain core with its resin: trailing panels
    orth: 1
    rho: 290.0
    E: [50.0e+6, 50.0e+6, 3000.0e+6]
    G: [110.0e+6, 160.0e+6, 160.0e+6]
    nu: [0.3, 0.01, 0.01]
  - name: Foam  # PVC core with its resin: leading panels and webs
    orth: 0
    rho: 180.0
    E: 55.0e+6
    G: 21.0e+6
    nu: 0.31
