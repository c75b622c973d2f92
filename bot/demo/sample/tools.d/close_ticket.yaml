name: close_ticket
description: >-
  Close an open ticket. Use it when a person asks, or when the fix has been verified. Never because a problem has
  merely gone quiet.
group: tickets
risk_level: low
adapter: http
connection: shop
method: POST
endpoint: /tickets/{ticket_id}/close
idempotent: true
title: Close {ticket_id}
target: ticket {ticket_id}
parameters:
  - name: ticket_id
    type: string
    required: true
    pattern: "^TCK-[0-9]+$"
    description: An id from list_tickets
    examples: [TCK-301]
  - name: resolution
    type: string
    required: true
    minLength: 1
    maxLength: 4000
    description: What was done, or why nothing is needed
    examples: [Scaled up and verified]
