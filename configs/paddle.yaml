# The bundled parameter-server job, which reads Paddle's variables, with a role of your own.
format: 1
framework: paddle
timeout: 10m
command: train --epochs 2
roles:
  pserver:
    count: 2
  trainer:
    count: 4
  monitor:  # TensorBoard could go here
    command: [sh, -c, 'echo "watching $PADDLE_PSERVERS_IP_PORT_LIST"; exec sleep inf']
    wait: false
server_wait: 0.5
