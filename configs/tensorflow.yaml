# TensorFlow's ParameterServerStrategy. The job ends when the chief does.
format: 1
framework: tensorflow
env:
  TF_CPP_MIN_LOG_LEVEL: 2
  NO_GCE_CHECK: true  # do not look for Google Cloud's metadata server
roles:
  chief:
    command: examples/tf_chief.py
  pserver:
    count: 1
    command: examples/tf_serve.py
  trainer:
    count: 2
    command: examples/tf_serve.py
