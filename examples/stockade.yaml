defaultPolicy: coder
policies:
  coder:
    tier: container
    limits: { cpus: 1, memory: 1GiB, disk: 5GiB, processes: 512, lifetime: 1h }
    filesystem: { root: writable, sudo: true }
    network:
      - allow: preset:npm
      - allow: preset:pip
pools:
  - { template: base, policy: coder, size: 4 }
host:
  memory: 8GiB
  reserve: { memory: 1GiB, disk: 2GiB }
