# From the project's root: docker compose -f deploy/compose.yaml up --build --wait
name: nemotron-asr

services:
  server:
    image: nemotron-asr
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [nemotron-asr-start, --host=0.0.0.0, --drain-seconds=120]
    stop_grace_period: 150s
    environment:
      MODEL: ${MODEL:-}
      EXPORT_FLAGS: --modes=${MODES:-offline,streaming} ${EXPORT_FLAGS:-}
      HF_TOKEN: ${HF_TOKEN:-}
    # The server has no authentication, so only this host can reach it unless LISTEN says otherwise.
    ports:
      - ${LISTEN:-127.0.0.1}:8000:8000
      - ${LISTEN:-127.0.0.1}:8001:8001
      - ${LISTEN:-127.0.0.1}:8002:8002
    volumes:
      - data:/data
    # Requests pass through it, and Docker's default is 64 MB.
    shm_size: 8gb
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
    healthcheck:
      test: [CMD, nemotron-asr, probe, "--modes=${MODES:-offline,streaming}"]
      interval: 30s
      timeout: 30s
      start_period: 1h
    restart: unless-stopped

  # Starts with --profile gateway, and needs NEMOTRON_GATEWAY_API_KEY.
  gateway:
    profiles: [gateway]
    image: nemotron-asr
    pull_policy: never
    depends_on:
      server: { condition: service_healthy }
    entrypoint: [nemotron-asr, gateway, --host=0.0.0.0, "--url=server:8001", --drain-seconds=120]
    stop_grace_period: 150s
    environment: [NEMOTRON_GATEWAY_API_KEY]
    # Apart from LISTEN, so that the gateway can be published while the server is not.
    ports:
      - ${GATEWAY_LISTEN:-127.0.0.1}:8080:8080
      - ${GATEWAY_LISTEN:-127.0.0.1}:50051:50051
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/v1/health/ready')"]
      interval: 10s
      timeout: 10s
    restart: unless-stopped

volumes:
  data:
