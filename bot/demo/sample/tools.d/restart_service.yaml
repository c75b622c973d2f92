name: restart_service
description: >-
  Restart a service's replicas one by one. Use it only when a person asks; it does not cure a faulty deploy. In this
  sample the restart happens but its reply is always lost, to show an unknown outcome. Never repeat it then:
  get_service shows the last restart.
group: services
risk_level: medium
adapter: http
connection: shop
method: POST
endpoint: /services/{service}/restarts
idempotent: false  # A retry would restart it twice, so a person settles an unknown outcome instead.
title: Restart {service}
target: service {service}
parameters:
  - name: service
    type: string
    required: true
    pattern: "^[a-z][a-z0-9-]*$"
    description: A name from list_services
    examples: [checkout]
