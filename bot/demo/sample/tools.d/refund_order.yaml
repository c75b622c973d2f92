name: refund_order
description: >-
  Refund part or all of a paid order to the customer's card. Use it only when a person asks for a refund, and read
  the order first. Never to cancel an order, and not for goodwill: use credit_customer.
group: orders
risk_level: medium
adapter: http
connection: shop
method: POST
endpoint: /orders/{order_id}/refunds
idempotent: true
title: Refund ${amount:.2f} on {order_id}
target: order {order_id}  # Running totals count by target, so three small refunds add up to a large one.
check:  # A refund made by hand while the card waits stops this one.
  tool: get_order
  args: {order_id: "{order_id}"}
  watch: [refunded]
  after: {refunded: "double(before.refunded) + double(args.amount)"}
parameters:
  - name: order_id
    type: string
    required: true
    pattern: "^ORD-[0-9]+$"
    description: The order's id, such as ORD-18233
    examples: [ORD-18233]
  - name: amount
    type: number
    required: true
    exclusiveMinimum: 0
    description: In dollars; at most the order's total less what is already refunded
    examples: [25]
  - {name: reason, type: string, maxLength: 200, description: Shown on the customer's statement}
