nodes:
  fetch: {type: http, with: {url: "{{ input.service }}/prices"}}
  check: {type: fail, if: "{{ fetch.body | length == 0 }}", with: {message: The list of prices is empty.}}
  each:
    type: for_each
    after: [check]
    over: "{{ fetch.body }}"
    as: price
    nodes:
      unit: {type: set, with: {eur: "{{ price.eur / price.kw }}"}}
    collect: {model: "{{ price.model }}", eur_per_kw: "{{ unit.eur }}"}
  sorted: {type: set, with: {rows: "{{ each.results | sort(attribute='eur_per_kw') }}"}}
  figure: {type: set, with: {value: "{{ sorted.rows[0].model }}"}}
  dear: {type: set, with: {models: "{{ sorted.rows | selectattr('eur_per_kw', 'gt', 2000) | map(attribute='model') }}"}}
  warn:
    type: file.write
    if: "{{ dear.models }}"
    with: {path: out/warning.txt, text: "Over 2000 euros per kW: {{ dear.models | join(', ') }}", mode: replace}
  table: {type: table.write, with: {path: out/prices.csv, rows: "{{ sorted.rows }}", mode: replace}}
  paragraph:
    type: llm
    with: {prompt: "Write a paragraph on these heat pump prices. The cheapest per kW: {{ figure.value }}. {{ sorted.rows }}"}
  save: {type: file.write, with: {path: out/prices.md, text: "{{ paragraph.text }}", mode: replace}}
collect: {figure: "{{ figure.value }}", text: "{{ paragraph.text }}"}
