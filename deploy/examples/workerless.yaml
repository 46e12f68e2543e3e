# An API server with no nodes.
apiVersion: coppice.dev/v1
kind: Shoot
metadata:
  name: workerless
spec:
  cloudProfile:
    name: local
  region: local
  provider:
    type: local
