# Needs `coppice up --sim`.
apiVersion: coppice.dev/v1
kind: Shoot
metadata:
  name: trial
spec:
  cloudProfile:
    name: sim
  region: sim
  networking:
    type: bridge
  provider:
    type: sim
    workers:
      - name: main
        machine: {type: sim}
        minimum: 30
        maximum: 30
        maxSurge: 10%
        zones: [a, b, c]
