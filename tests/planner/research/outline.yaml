outline:
  name: heat-pump-dossier
  description: Research the heat pump market from seven lists, and write a dossier.
  inputs:
    service: {type: string, description: The address of the JSON service.}
  sections:
    papers: {task: "Point 1, with its check and files.", gives: {figure: {type: number}, text: {type: string}}}
    patents: {task: "Point 2, with its check and files.", gives: {figure: {type: string}, text: {type: string}}}
    prices: {task: "Point 3, with its check and files.", gives: {figure: {type: string}, text: {type: string}}}
    news: {task: "Point 4, with its check and files.", gives: {figure: {type: integer}, text: {type: string}}}
    reviews: {task: "Point 5, with its check and files.", gives: {figure: {type: number}, text: {type: string}}}
    grants: {task: "Point 6, with its check and files.", gives: {figure: {type: number}, text: {type: string}}}
    makers: {task: "Point 7, with its check and files.", gives: {figure: {type: integer}, text: {type: string}}}
    dossier:
      task: Draft, criticise and rewrite the conclusion, and make the report.
      reads: [papers, patents, prices, news, reviews, grants, makers]
      gives: {file: {type: object}}
  outputs:
    citations: "{{ papers.result.figure }}"
    top_owner: "{{ patents.result.figure }}"
    cheapest: "{{ prices.result.figure }}"
    headlines: "{{ news.result.figure }}"
    average_stars: "{{ reviews.result.figure }}"
    grants_usd: "{{ grants.result.figure }}"
    failed_lookups: "{{ makers.result.figure }}"
    report: "{{ dossier.result.file }}"
