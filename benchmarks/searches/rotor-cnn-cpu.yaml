# The search of rotor-cnn.yaml at a size for a CPU: narrow convolutions, one network, and 30 epochs.
extends: rotor-cnn.yaml
name: rotor-cnn-cpu

method:
  holdouts: 1
  network: {filters: [8, 8], pooling: 8, pooling_mode: mean}
  training: {epochs: 30, learning_rate: 3.0e-3}

tuning:
  trials: 12
  space:
    network.filters: {choice: [[4, 8], [8, 8], [8, 8, 8]]}
    network.kernel: {choice: [3, 9]}
    network.pooling: {choice: [4, 6, 8]}
