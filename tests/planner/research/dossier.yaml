nodes:
  findings:
    type: set
    with:
      paragraphs:
        - "{{ papers.result.text }}"
        - "{{ patents.result.text }}"
        - "{{ prices.result.text }}"
        - "{{ news.result.text }}"
        - "{{ reviews.result.text }}"
        - "{{ grants.result.text }}"
        - "{{ makers.result.text }}"
  draft: {type: llm, with: {tier: synthesis, prompt: "Draft a conclusion from these findings: {{ findings.paragraphs }}"}}
  critique: {type: llm, with: {prompt: "Criticise this draft: {{ draft.text }} The findings: {{ findings.paragraphs }}"}}
  rewrite: {type: llm, with: {tier: synthesis, prompt: "Rewrite this: {{ draft.text }} Heed this: {{ critique.text }}"}}
  document:
    type: report
    with:
      title: The heat pump market
      markdown: |
        {% for paragraph in findings.paragraphs %}{{ paragraph }}

        {% endfor %}## Conclusion

        {{ rewrite.text }}
collect: {file: "{{ document.file }}"}
