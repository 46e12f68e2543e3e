apiVersion: coppice.dev/v1
kind: Shoot
metadata:
  name: demo
spec:
  cloudProfile:
    name: local
  region: local
  networking:
    type: bridge
  provider:
    type: local
    workers:
      - name: main
        machine:
          type: local
        minimum: 2
        maximum: 2
