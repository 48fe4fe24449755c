# Moves the server of compose.yaml to a GPU: docker compose -f compose.yaml -f compose.cuda.yaml up --build
services:
  streamseg:
    build:
      context: .
      target: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
