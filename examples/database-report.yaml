# Needs an smtp credential, and a database credential named `shop` with orders(placed_on, product, amount, status).
name: database-report
description: Mail the revenue of the last seven days by product, beside the seven before, with a spreadsheet.
inputs:
  to: {type: string, description: Who gets the report.}
  before: {type: [string, "null"], default: null, description: "The day after the week, as 2026-09-28. Default: today."}
timezone: Europe/Berlin
# To have it each Monday, uncomment the trigger and deploy.
# triggers: [{type: schedule, with: {cron: "0 7 * * 1"}, inputs: {to: finance@example.com}}]
nodes:
  # `scheduled_at` is the run's slot, so a run that starts late still reports the right week.
  week:
    type: set
    with: {end: "{{ input.before | default(run.scheduled_at) | date_format('%Y-%m-%d') }}"}
  sales:
    type: sql
    credential: shop
    with:
      query: |
        SELECT product,
               SUM(CASE WHEN placed_on >= :start THEN amount ELSE 0 END) AS this_week,
               SUM(CASE WHEN placed_on < :start THEN amount ELSE 0 END) AS week_before
        FROM orders
        WHERE status = 'paid' AND placed_on >= :earlier AND placed_on < :end
        GROUP BY product
        ORDER BY this_week DESC
      params:
        earlier: "{{ week.end | date_add(days=-14) }}"
        start: "{{ week.end | date_add(days=-7) }}"
        end: "{{ week.end }}"

  # Two weeks with no order is more likely a broken import than a result.
  empty:
    type: fail
    if: "{{ not sales.rows }}"
    with: {message: "No paid order in the two weeks before {{ week.end }}."}
  sheet:
    type: table.write
    after: [empty]
    with: {path: "out/revenue-{{ week.end }}.xlsx", rows: "{{ sales.rows }}", mode: replace}
  revenue:
    type: set
    with: {total: "{{ sales.rows | sum(attribute='this_week') | round(2) }}"}
  mail:
    type: email
    with:
      to: "{{ input.to }}"
      subject: "Revenue in the week to {{ week.end | date_add(days=-1) | date_format('%-d %B') }}: {{ '{:,.2f}'.format(revenue.total) }}"
      attachments: ["{{ sheet.file }}"]
      body: |
        | Product | This week | Week before | Change |
        |---|--:|--:|--:|
        {% for row in sales.rows -%}
        | {{ row.product }} | {{ '{:,.2f}'.format(row.this_week) }} | {{ '{:,.2f}'.format(row.week_before) }} | {{ '{:+.0%}'.format(row.this_week / row.week_before - 1) if row.week_before else 'new' }} |
        {% endfor %}
outputs:
  revenue: "{{ revenue.total }}"
