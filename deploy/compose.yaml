# docker compose -f deploy/compose.yaml up --build --wait
name: stockade

services:
  stockade:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: stockade:local
    # The name is this machine's own, and stands for nothing on a registry.
    pull_policy: never
    container_name: stockade
    # It makes namespaces, mounts and control groups for its sandboxes. The container is no boundary; those are.
    privileged: true
    cgroup: private
    command:
      - serve
      - --listen=0.0.0.0
      - --behind-proxy
      - --public-url=http://127.0.0.1:${STOCKADE_PORT:-7373}
    # Keys travel in clear, so never publish this on another address.
    ports:
      - 127.0.0.1:${STOCKADE_PORT:-7373}:7373
    volumes:
      # Images, templates, snapshots and volumes. It must be a named volume: a shared folder cannot hold them.
      - sandboxes:/var/lib/stockade
      # The database, the keys and .config/stockade/stockade.yaml.
      - home:/root
    restart: unless-stopped
    stop_grace_period: 35s

volumes:
  sandboxes:
  home:
