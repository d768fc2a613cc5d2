description: The tension in a string, from its natural frequencies.
simulator: {kind: string, length_m: 2.0}
design: {kind: sobol, samples: 1000}
measurement: {kind: vector, noise: 0.5%}
method: {kind: neighbours, count: 10}
