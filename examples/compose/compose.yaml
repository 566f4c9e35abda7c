# Three containers of two ranks each: shared memory inside a container, TCP between them.
# Start it with ./run.sh, which makes the secret and returns the job's exit code.

x-node: &node
  image: ${IMAGE:-actormpi}
  command: actormpi run -n 6 --nnodes 3 --coordinator head:7400 --tag-output ${PROGRAM:-examples/heat.py}
  environment:
    ACTORMPI_SECRET: ${ACTORMPI_SECRET:?set it, or use run.sh}
  init: true
  read_only: true
  cap_drop: [ALL]

services:
  head:
    <<: *node
    build:
      context: ../..
      args: [BASE, WHEELS]

  worker:
    <<: *node
    deploy:
      replicas: 2

networks:
  default:
    internal: true
