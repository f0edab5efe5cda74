# Needs a model and a Slack webhook.  dagwright run examples/pricing-watch.yaml -i url=https://example.com/pricing
name: pricing-watch
description: When a competitor's prices change, draft a note, and post it to Slack once someone approves.
inputs:
  url: {type: string, description: The pricing page.}
# To look every six hours, uncomment the trigger and deploy.
# triggers: [{type: schedule, with: {every: 6h}, inputs: {url: "https://example.com/pricing"}}]
budget_usd: 0.50
nodes:
  now: {type: page, with: {url: "{{ input.url }}"}}
  before: {type: state.get, with: {key: "{{ input.url }}"}}

  # The first run only takes note of the page, and an unchanged page costs no model call.
  compare:
    type: llm
    if: "{{ before.value is not none and before.value != now.text }}"
    with:
      system: >-
        Compare two versions of a pricing page. Prices, plans and limits count, and wording does not.
        Write a note of two sentences for the sales team, with the old and the new figures.
      prompt: "Before:\n{{ before.value }}\n\nNow:\n{{ now.text }}"
      schema:
        type: object
        required: [prices_changed, note]
        properties: {prices_changed: {type: boolean}, note: {type: string}}

  # This does not wait for the approval, so that later runs do not ask about the same change.
  remember:
    type: state.set
    after: [compare]
    with: {key: "{{ input.url }}", value: "{{ now.text }}"}

  # The run leaves its process until `dagwright inbox approve ID`. Rejected or expired, nothing is posted.
  review:
    type: approval
    if: "{{ compare.data.prices_changed }}"
    with: {title: "Tell sales about {{ now.title }}?", draft: "{{ compare.data.note }}", expires: 3d}
  post:
    type: slack
    with: {text: "*Prices changed* at {{ input.url }}\n{{ review.draft }}"}
outputs:
  posted: "{{ review.draft }}"
