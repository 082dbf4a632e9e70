# make up COMPOSE="docker compose -f docker-compose.yml -f docker-compose.gpu.yml"
x-gpu: &gpu
  build:
    args:
      TORCH: cu130
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  api: *gpu
  worker: *gpu
