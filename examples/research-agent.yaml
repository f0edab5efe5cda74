# Needs a model.  dagwright run examples/research-agent.yaml -i question="Why do bridges have expansion joints?"
name: research-agent
description: Answer a question from a wiki, in a brief that cites only pages that were really read.
inputs:
  question: {type: string}
  wiki: {type: string, default: "https://en.wikipedia.org", description: Any MediaWiki site.}
budget_usd: 2.00
nodes:
  # Each model call and tool call is a checkpoint, so after a crash no finished step is paid for again.
  research:
    type: agent
    with:
      system: Search, then read the best pages. Say only what they say, and say so if they give no answer.
      prompt: "{{ input.question }}"
      tier: synthesis
      max_steps: 10
      tools:
        # The model cannot change what is under `with`.
        - type: http
          name: search
          description: Search the wiki. Give the words as query.q, and query.limit as 5.
          with: {method: GET, url: "{{ input.wiki }}/w/rest.php/v1/search/page"}
        - type: page
          name: read
          description: "Read a page. A search result is at {{ input.wiki }}/wiki/KEY."
      schema:
        type: object
        required: [answer, sources]
        properties:
          answer: {type: string, description: A few paragraphs of Markdown.}
          sources: {type: array, items: {type: string}, description: "The URLs that it rests on, exactly as read."}

  # `steps` is what the agent did, so its citations can be checked.
  pages:
    type: set
    with:
      read: "{{ research.steps | selectattr('tool', 'eq', 'read') | selectattr('status', 'eq', 'completed') | map(attribute='inputs.url') }}"
  unread:
    type: fail
    if: "{{ research.data.sources | reject('in', pages.read) }}"
    with: {message: "The answer cites what was not read: {{ research.data.sources | reject('in', pages.read) | join(', ') }}"}
  brief:
    type: report
    after: [unread]
    with:
      title: "{{ input.question }}"
      format: html
      markdown: |
        {{ research.data.answer | safe }}

        ## Sources
        {% for url in research.data.sources %}
        - [{{ url }}]({{ url }})
        {%- else %}
        None.
        {%- endfor %}
outputs:
  answer: "{{ research.data.answer }}"
  sources: "{{ research.data.sources }}"
