nodes:
  fetch: {type: http, with: {url: "{{ input.service }}/reviews"}}
  check: {type: fail, if: "{{ fetch.body | length == 0 }}", with: {message: The list of reviews is empty.}}
  figure: {type: set, after: [check], with: {value: "{{ (fetch.body | sum(attribute='stars')) / (fetch.body | length) }}"}}
  poor: {type: set, with: {rows: "{{ fetch.body | selectattr('stars', 'le', 2) }}"}}
  each:
    type: for_each
    over: "{{ poor.rows }}"
    as: review
    nodes:
      complaint: {type: llm, with: {prompt: "Name the complaint in a few words: {{ review.text }}"}}
    collect: {id: "{{ review.id }}", stars: "{{ review.stars }}", complaint: "{{ complaint.text }}"}
  table: {type: table.write, with: {path: out/reviews.csv, rows: "{{ each.results }}", mode: replace}}
  paragraph:
    type: llm
    with: {prompt: "Write a paragraph on these heat pump reviews. Average stars: {{ figure.value }}. {{ each.results }}"}
  save: {type: file.write, with: {path: out/reviews.md, text: "{{ paragraph.text }}", mode: replace}}
collect: {figure: "{{ figure.value }}", text: "{{ paragraph.text }}"}
