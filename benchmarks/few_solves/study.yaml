simulator: {kind: python, function: "problems.py:linear", batched: true}
design: {samples: 300}
measurement: {kind: vector, noise: 0}
method: {kind: updating}
