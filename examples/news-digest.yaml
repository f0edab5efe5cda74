# Needs a model and an smtp credential.  dagwright run examples/news-digest.yaml -i to=you@example.com
name: news-digest
description: Mail the stories that matter to the team from a few feeds, and none of them twice.
inputs:
  to: {type: string, description: Who gets the digest.}
  interests: {type: string, default: "Python, Postgres and running them in production"}
  feeds:
    type: array
    items: {type: string}
    default: ["https://news.ycombinator.com/rss", "https://www.postgresql.org/news.rss"]
# To have it each weekday, uncomment the trigger and deploy.
# triggers: [{type: schedule, with: {cron: "0 8 * * 1-5"}, inputs: {to: team@example.com}}]
concurrency: {max: 1}  # Two runs at once would both find the same stories new.
budget_usd: 0.25
nodes:
  sources:
    type: for_each
    over: "{{ input.feeds }}"
    as: url
    on_error: continue  # A feed that is down does not hold up the others.
    nodes:
      feed: {type: feed, with: {url: "{{ url }}"}}
      seen: {type: state.get, with: {key: "{{ url }}", default: []}}
    collect:
      url: "{{ url }}"
      ids: "{{ feed.entries | map(attribute='id') }}"
      new: "{{ feed.entries | rejectattr('id', 'in', seen.value) }}"
  all_down:
    type: fail
    if: "{{ sources.errors and not sources.results }}"
    with: {message: "No feed could be read. {{ sources.errors | map(attribute='error.message') | join(' ') }}"}
  news:
    type: set
    with: {stories: "{{ sources.results | map(attribute='new') | flatten }}"}

  # The model answers with numbers, so each title and link in the mail comes from a feed.
  editor:
    type: llm
    if: "{{ news.stories }}"
    with:
      prompt: |
        Pick up to five stories for a team that cares about {{ input.interests }}. Say why in one sentence each.
        {% for story in news.stories %}
        {{ loop.index0 }}. {{ story.title }}: {{ story.summary | truncate(300) }}
        {% endfor %}
      schema:
        type: object
        required: [picks]
        properties:
          picks:
            type: array
            maxItems: 5
            items:
              type: object
              required: [number, why]
              properties: {number: {type: integer, minimum: 0}, why: {type: string}}
  mail:
    type: email
    if: "{{ editor.data.picks }}"
    with:
      to: "{{ input.to }}"
      subject: "News for {{ run.scheduled_at | date_format('%A %-d %B') }}"
      body: |
        {% for pick in editor.data.picks %}{% set story = news.stories[pick.number] %}
        {% if story.link %}[{{ story.title }}]({{ story.link }}){% else %}{{ story.title }}{% endif %}
        {{ pick.why }}
        {% endfor %}{% for failed in sources.errors %}
        Could not be read: {{ failed.item }}
        {% endfor %}

  # Last, so that if the mail fails, the next run finds these stories again.
  remember:
    type: for_each
    over: "{{ sources.results }}"
    after: [mail]
    nodes:
      keep: {type: state.set, with: {key: "{{ item.url }}", value: "{{ item.ids }}"}}
outputs:
  new: "{{ news.stories | length }}"
  sent: "{{ editor.data.picks | default([]) | length }}"
  unread_feeds: "{{ sources.errors | map(attribute='item') }}"
