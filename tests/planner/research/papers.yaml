nodes:
  fetch: {type: http, with: {url: "{{ input.service }}/papers"}}
  check: {type: fail, if: "{{ fetch.body | length == 0 }}", with: {message: The list of papers is empty.}}
  recent: {type: set, after: [check], with: {rows: "{{ fetch.body | selectattr('year', 'ge', 2024) }}"}}
  figure: {type: set, with: {value: "{{ recent.rows | sum(attribute='citations') }}"}}
  top: {type: set, with: {rows: "{{ (recent.rows | sort(reverse=true, attribute='citations'))[:3] }}"}}
  each:
    type: for_each
    over: "{{ top.rows }}"
    as: paper
    nodes:
      detail: {type: http, with: {url: "{{ input.service }}/papers/{{ paper.id }}"}}
      gist: {type: llm, with: {prompt: "Sum up this abstract in one sentence: {{ detail.body.abstract }}"}}
    collect: {id: "{{ paper.id }}", citations: "{{ paper.citations }}", summary: "{{ gist.text }}"}
  table: {type: table.write, with: {path: out/papers.csv, rows: "{{ each.results }}", mode: replace}}
  paragraph:
    type: llm
    with: {prompt: "Write a paragraph on these heat pump papers. Total citations: {{ figure.value }}. {{ each.results }}"}
  save: {type: file.write, with: {path: out/papers.md, text: "{{ paragraph.text }}", mode: replace}}
collect: {figure: "{{ figure.value }}", text: "{{ paragraph.text }}"}
