nodes:
  pages:
    type: repeat
    until: "{{ fetch.body | length < 10 }}"
    max: 500
    nodes:
      fetch: {type: http, with: {url: "{{ input.service }}/news", query: {page: "{{ index + 1 }}"}}}
    collect: "{{ fetch.body }}"
  stories: {type: set, with: {rows: "{{ pages.results | flatten }}"}}
  check: {type: fail, if: "{{ stories.rows | length == 0 }}", with: {message: The list of news is empty.}}
  figure: {type: set, with: {value: "{{ stories.rows | length }}"}}
  each:
    type: for_each
    after: [check]
    over: "{{ stories.rows }}"
    as: story
    nodes:
      label:
        type: llm
        with:
          prompt: "Is this headline about policy? {{ story.headline }}"
          schema: {type: object, properties: {policy: {type: boolean}}, required: [policy]}
    collect: {id: "{{ story.id }}", headline: "{{ story.headline }}", policy: "{{ label.data.policy }}"}
  table: {type: table.write, with: {path: out/news.csv, rows: "{{ each.results }}", mode: replace}}
  paragraph:
    type: llm
    with: {prompt: "Write a paragraph on these heat pump news. Headlines: {{ figure.value }}. {{ each.results }}"}
  save: {type: file.write, with: {path: out/news.md, text: "{{ paragraph.text }}", mode: replace}}
collect: {figure: "{{ figure.value }}", text: "{{ paragraph.text }}"}
