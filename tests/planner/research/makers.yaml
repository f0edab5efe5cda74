nodes:
  fetch: {type: http, with: {url: "{{ input.service }}/makers"}}
  check: {type: fail, if: "{{ fetch.body | length == 0 }}", with: {message: The list of makers is empty.}}
  market: {type: set, after: [check], with: {units: "{{ fetch.body | sum(attribute='units') }}"}}
  each:
    type: for_each
    over: "{{ fetch.body }}"
    as: maker
    nodes:
      recalls: {type: http, on_error: continue, with: {url: "{{ input.service }}/recalls/{{ maker.name }}"}}
      share: {type: set, with: {value: "{{ maker.units / market.units }}"}}
    collect: {name: "{{ maker.name }}", share: "{{ share.value }}", recalls: "{{ recalls.body.count }}"}
  figure: {type: set, with: {value: "{{ each.results | selectattr('recalls', 'none') | length }}"}}
  table: {type: table.write, with: {path: out/makers.csv, rows: "{{ each.results }}", mode: replace}}
  paragraph:
    type: llm
    with: {prompt: "Write a paragraph on these heat pump makers. Failed recall lookups: {{ figure.value }}. {{ each.results }}"}
  save: {type: file.write, with: {path: out/makers.md, text: "{{ paragraph.text }}", mode: replace}}
collect: {figure: "{{ figure.value }}", text: "{{ paragraph.text }}"}
