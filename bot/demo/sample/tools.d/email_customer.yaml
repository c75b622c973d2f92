name: email_customer
description: >-
  Send a customer an e-mail from the shop. Use it only when a person asks. Never announce a refund or a credit
  before it has succeeded. Not for colleagues: use send_message.
group: orders
risk_level: low
adapter: http
connection: shop
method: POST
endpoint: /emails
title: E-mail {to}
target: mailbox {to}
message: {recipient: to, text: body}  # Gives it a preview, and holds it to `messages.recipients`.
parameters:
  - name: to
    type: string
    required: true
    format: email
    description: The address from get_customer
    examples: [ada@example.com]
  - name: subject
    type: string
    required: true
    minLength: 1
    maxLength: 120
    description: One line that names the order
    examples: [Your order ORD-18233]
  - name: body
    type: string
    required: true
    minLength: 1
    maxLength: 4000
    description: The whole message, in plain text
    examples: [We are sorry about the damaged chairs.]
