version: v2
modules:
  - path: proto
  # Printed from Go modules by `make generate`, so that no schema registry is needed.
  - path: .protodeps
lint:
  use: [STANDARD, COMMENT_SERVICE, COMMENT_RPC, COMMENT_MESSAGE]
  # Resources are sent and returned bare, so that a request looks like a manifest.
  except: [RPC_REQUEST_RESPONSE_UNIQUE, RPC_REQUEST_STANDARD_NAME, RPC_RESPONSE_STANDARD_NAME]
breaking:
  use: [WIRE_JSON]
