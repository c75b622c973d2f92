name: create_ticket
description: >-
  Open an engineering ticket. Use it for follow-up work, once list_tickets shows no duplicate. Not for something
  that needs a person right now: use transfer_to_human.
group: tickets
risk_level: low
adapter: http
connection: shop
method: POST
endpoint: /tickets
body: {source: foureyes}  # A constant; the parameters join it.
idempotent: true
title: "Open a ticket: {title}"
target: new ticket {title}
undo:  # `result` is this call's reply.
  tool: close_ticket
  args: {ticket_id: "{result.id}", resolution: Opened by mistake}
parameters:
  - name: title
    type: string
    required: true
    minLength: 1
    maxLength: 120
    description: The problem in one line
    examples: [Checkout times out on payments]
  - name: details
    type: string
    required: true
    minLength: 1
    maxLength: 10000
    description: The evidence, with figures and times, and no personal data
    examples: [It began with the last deploy.]
  - {name: priority, type: string, enum: [low, normal, urgent], default: normal, description: How soon it matters}
