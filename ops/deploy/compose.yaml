# One ledger and its NATS server, reachable from this machine only.
#
#   export NATS_PASSWORD=$(openssl rand -hex 16)
#   docker compose -f ops/deploy/compose.yaml up --detach --wait
#   docker compose -f ops/deploy/compose.yaml exec gpuledger gpuledger leaks
name: gpuledger

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s

services:
  gpuledger:
    <<: *confined
    image: gpuledger
    build:
      context: ../..
      dockerfile: ops/deploy/Dockerfile
    environment:
      GPULEDGER_ALLOW_PLAIN_TEXT: "true"
      GPULEDGER_NATS: nats://gpuledger:${NATS_PASSWORD:?set it to letters and digits}@nats:4222
    ports: ["127.0.0.1:8089:8089"]
    volumes: ["ledger:/var/lib/gpuledger"]
    tmpfs: [/tmp]
    healthcheck:
      test: [CMD, gpuledger, whoami, --retry-for, "0"]
      interval: 10s
      start_period: 10m
    depends_on: [nats]

  nats:
    <<: *confined
    image: nats:2.12-alpine
    command: [--config, /etc/nats/gpuledger.conf]
    environment:
      # Without the inner quotes, NATS reads a password that begins with a digit as a number.
      NATS_PASSWORD: '"${NATS_PASSWORD}"'
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["nats:/data", "./nats.conf:/etc/nats/gpuledger.conf:ro"]

volumes:
  ledger:
  nats:
