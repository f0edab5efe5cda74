nodes:
  fetch: {type: http, with: {url: "{{ input.service }}/grants"}}
  check: {type: fail, if: "{{ fetch.body | length == 0 }}", with: {message: The list of grants is empty.}}
  rate: {type: http, with: {url: "{{ input.service }}/rate"}}
  available: {type: set, after: [check], with: {rows: "{{ fetch.body | selectattr('open') }}"}}
  each:
    type: for_each
    over: "{{ available.rows }}"
    as: grant
    nodes:
      converted: {type: set, with: {usd: "{{ (grant.eur * rate.body.usd) | round(2) }}"}}
    collect: {country: "{{ grant.country }}", usd: "{{ converted.usd }}"}
  figure: {type: set, with: {value: "{{ each.results | sum(attribute='usd') }}"}}
  table: {type: table.write, with: {path: out/grants.csv, rows: "{{ each.results }}", mode: replace}}
  paragraph:
    type: llm
    with: {prompt: "Write a paragraph on these heat pump grants. The sum in dollars: {{ figure.value }}. {{ each.results }}"}
  save: {type: file.write, with: {path: out/grants.md, text: "{{ paragraph.text }}", mode: replace}}
collect: {figure: "{{ figure.value }}", text: "{{ paragraph.text }}"}
