# Needs a model, a Slack webhook and a credential named `helpdesk`. Change the default of `helpdesk` to your own.
name: ticket-triage
description: Give each new support ticket a team and a priority, and tell Slack about the urgent ones.
inputs:
  id: {type: integer}
  subject: {type: string}
  text: {type: string}
  helpdesk: {type: string, default: "https://help.example.com", description: The helpdesk's address.}
triggers:
  # `dagwright deploy` prints the URL to give to the helpdesk. A ticket that is delivered twice starts one run.
  - type: webhook
    with: {id: "{{ trigger.body.id }}"}
    inputs: {id: "{{ trigger.body.id }}", subject: "{{ trigger.body.subject }}", text: "{{ trigger.body.text }}"}
budget_usd: 0.10
nodes:
  # Whatever a ticket says, the schema leaves the model only these teams and priorities.
  label:
    type: llm
    with:
      system: Sort support tickets. Urgent means an outage, lost data or a security problem.
      prompt: "{{ input.subject }}\n\n{{ input.text }}"
      schema:
        type: object
        required: [team, priority, summary]
        properties:
          team: {enum: [billing, technical, sales]}
          priority: {enum: [low, normal, urgent]}
          summary: {type: string, description: One sentence.}
  assign:
    type: http
    credential: helpdesk
    effect: idempotent  # Setting the same fields twice does no harm, so a dropped connection is retried.
    with:
      method: PATCH
      url: "{{ input.helpdesk }}/api/tickets/{{ input.id }}"
      json: {team: "{{ label.data.team }}", priority: "{{ label.data.priority }}"}
  alert:
    type: slack
    if: "{{ label.data.priority == 'urgent' }}"
    with: {text: "<!here> Urgent ticket {{ input.id }} for {{ label.data.team }}: {{ label.data.summary }}"}
outputs:
  team: "{{ label.data.team }}"
  priority: "{{ label.data.priority }}"
