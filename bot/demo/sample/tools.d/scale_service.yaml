name: scale_service
description: >-
  Set how many replicas of a service run. Use it when a person asks, or when load is the problem. Not for errors
  that began with a deploy, since more replicas would fail alike: use rollback_deploy.
group: services
risk_level: medium
adapter: http
connection: shop
method: PUT
endpoint: /services/{service}/replicas
idempotent: true
title: Scale {service} to {replicas} replicas
target: service {service}
check:
  tool: get_service
  args: {service: "{service}"}
  watch: [replicas]
  after: {replicas: args.replicas}
undo:  # `before` is what the check read.
  tool: scale_service
  args: {service: "{service}", replicas: "{before.replicas}"}
parameters:
  - name: service
    type: string
    required: true
    pattern: "^[a-z][a-z0-9-]*$"
    description: A name from list_services
    examples: [checkout]
  - name: replicas
    type: integer
    required: true
    minimum: 1
    maximum: 20
    description: The new total, not the number to add
    examples: [6]
