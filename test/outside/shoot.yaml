apiVersion: coppice.dev/v1
kind: CloudProfile
metadata: {name: example}
spec:
  type: sim-example
  minReadySeconds: 0
  seedSelector: {providerTypes: [sim]}
  kubernetes: {versions: [{version: 1.34.3}]}
  machineImages: [{name: sim-example, versions: [{version: 1.0.0}]}]
  machineTypes: [{name: small, cpu: "1", memory: 2Gi}, {name: large, cpu: "4", memory: 8Gi}]
  regions: [{name: sim}]
---
apiVersion: v1
kind: Secret
metadata: {name: example}
stringData: {token: valid-example}
---
apiVersion: coppice.dev/v1
kind: CredentialsBinding
metadata: {name: example}
provider: {type: sim-example}
credentialsRef: {name: example}
---
apiVersion: coppice.dev/v1
kind: Shoot
metadata: {name: example}
spec:
  cloudProfile: {name: example}
  credentialsBindingName: example
  region: sim
  networking: {type: bridge}
  provider:
    type: sim-example
    workers: [{name: main, machine: {type: small}, minimum: 2, maximum: 2}]
