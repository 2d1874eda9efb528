# A daemon, and a client that has its CPU device. Neither has any privilege, or a way out to the network.
# `make images` builds the images.
name: ferricl

services:
  daemon:
    image: localhost/ferricl-daemon
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    volumes:
      - state:/var/lib/ferricl
      - cpu:/run/ferricl/devices/cpu0
    healthcheck:
      test: [CMD, ferricl, health]
      interval: 10s
    stop_grace_period: 45s

  client:
    image: localhost/ferricl-client
    # Not every compose waits for the health check.
    command: [sh, -c, "until ferricl devices; do sleep 1; done; exec clinfo --list"]
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    volumes:
      - cpu:/run/ferricl/devices/cpu0:ro
    depends_on: [daemon]

networks:
  default:
    internal: true

volumes:
  state:
  cpu:
