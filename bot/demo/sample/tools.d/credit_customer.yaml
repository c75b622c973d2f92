name: credit_customer
description: >-
  Give a customer store credit, as a gesture of goodwill. Use it only when a person asks and names the amount. For
  several customers, make all the calls in one turn so that they share one approval. Not for returning a payment:
  use refund_order.
group: orders
risk_level: medium
adapter: http
connection: shop
method: POST
endpoint: /customers/{customer_id}/credits
idempotent: true
error_when: has(body.error)  # CEL. This endpoint reports a credit over its $200 limit under HTTP 200.
title: Credit ${amount:.2f} to {customer_id}
target: customer {customer_id}
parameters:
  - name: customer_id
    type: string
    required: true
    pattern: "^CUS-[0-9]+$"
    description: The customer_id on one of their orders
    examples: [CUS-101]
  - {name: amount, type: number, required: true, exclusiveMinimum: 0, description: In dollars, examples: [10]}
  - name: reason
    type: string
    required: true
    minLength: 1
    maxLength: 200
    description: Shown to the customer beside the credit
    examples: [Sorry for the trouble]
