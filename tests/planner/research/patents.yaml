nodes:
  fetch: {type: http, with: {url: "{{ input.service }}/patents"}}
  check: {type: fail, if: "{{ fetch.body | length == 0 }}", with: {message: The list of patents is empty.}}
  granted: {type: set, after: [check], with: {rows: "{{ fetch.body | selectattr('granted') }}"}}
  each:
    type: for_each
    over: "{{ granted.rows | map(attribute='owner') | unique }}"
    as: owner
    nodes:
      detail: {type: http, with: {url: "{{ input.service }}/owners/{{ owner }}"}}
      held: {type: set, with: {count: "{{ granted.rows | selectattr('owner', 'eq', owner) | length }}"}}
    collect: {owner: "{{ owner }}", country: "{{ detail.body.country }}", patents: "{{ held.count }}"}
  figure: {type: set, with: {value: "{{ (each.results | max(attribute='patents')).owner }}"}}
  table: {type: table.write, with: {path: out/patents.csv, rows: "{{ each.results }}", mode: replace}}
  paragraph:
    type: llm
    with: {prompt: "Write a paragraph on these heat pump patents. The owner with most: {{ figure.value }}. {{ each.results }}"}
  save: {type: file.write, with: {path: out/patents.md, text: "{{ paragraph.text }}", mode: replace}}
collect: {figure: "{{ figure.value }}", text: "{{ paragraph.text }}"}
