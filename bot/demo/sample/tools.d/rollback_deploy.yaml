name: rollback_deploy
description: >-
  Put an earlier version of a service back into production, for all its traffic. Use it when metrics and logs tie a
  fault to a deploy. Never on a guess, and not for overload: use scale_service. Verify with get_metrics.
group: services
risk_level: high
adapter: http
connection: shop
method: POST
endpoint: /services/{service}/rollbacks
idempotent: true  # The endpoint honours Idempotency-Key, so a retry is safe.
title: Roll back {service} to {to_version}
target: service {service}  # Shared by every tool that changes a service.
requires: [list_deploys]  # The version must have been looked up.
break_glass: true  # On-call may run it without the signatures, and is reviewed afterwards.
check:  # Shown on the card and read again before the write: a newer deploy stops it.
  tool: get_service
  args: {service: "{service}"}
  watch: [version]
  after: {version: args.to_version}
parameters:
  - name: service
    type: string
    required: true
    pattern: "^[a-z][a-z0-9-]*$"
    description: A name from list_services
    examples: [checkout]
  - name: to_version
    type: string
    required: true
    description: The faulty deploy's previous_version, from list_deploys
    examples: ["2.13.2"]
