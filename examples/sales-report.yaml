# From the repository root:  dagwright run examples/sales-report.yaml -i target=7000
name: sales-report
description: Compare each region's sales with a target, and write a report. It needs no key and no network.
inputs:
  orders: {type: string, default: examples/sales.csv, description: A CSV or Excel file of orders.}
  target: {type: number, default: 5000, exclusiveMinimum: 0, description: What each region should sell.}
nodes:
  sales:
    type: table.read
    with:
      path: "{{ input.orders }}"
      # These match the headers in any letter case, and `$1,012.50` is read as a number.
      columns: {date: date, region: string, customer: string, product: string, amount: number}
  no_orders:
    type: fail
    if: "{{ not sales.rows }}"
    with: {message: "{{ input.orders }} has no orders."}

  # A loop. The nodes inside run once for each region, and the regions run side by side.
  regions:
    type: for_each
    over: "{{ sales.rows | groupby('region', case_sensitive=false) }}"
    as: region
    after: [no_orders]
    nodes:
      sold:
        type: set
        with:
          total: "{{ region.list | sum(attribute='amount') }}"
          largest: "{{ region.list | max(attribute='amount') }}"
      # An if/else is two nodes with opposite conditions, and `either` takes the one that ran.
      met:
        type: set
        if: "{{ sold.total >= input.target }}"
        with: {verdict: Met}
      missed:
        type: set
        if: "{{ sold.total < input.target }}"
        with: {verdict: "Short by {{ '{:,.2f}'.format(input.target - sold.total) }}"}
    collect:
      name: "{{ region.grouper }}"
      orders: "{{ region.list | length }}"
      total: "{{ sold.total }}"
      largest: "{{ sold.largest }}"
      verdict: "{{ either(met.verdict, missed.verdict) }}"

  summary:
    type: set
    with:
      total: "{{ sales.rows | sum(attribute='amount') }}"
      days: "{{ sales.rows | map(attribute='date') | sort }}"
      ranked: "{{ regions.results | sort(attribute='total', reverse=true) }}"
      behind: "{{ regions.results | selectattr('total', '<', input.target) | map(attribute='name') }}"

  report:
    type: report
    with:
      title: "Sales, {{ summary.days | first | date_format('%-d %B') }} to {{ summary.days | last | date_format('%-d %B %Y') }}"
      path: out/sales-report.html
      mode: replace
      markdown: |
        {{ sales.rows | length }} orders came to **{{ '{:,.2f}'.format(summary.total) }}**.
        Behind the target of {{ '{:,.2f}'.format(input.target) }}: **{{ summary.behind | join(', ') or 'no region' }}**.

        | Region | Orders | Sales | Of target | Status |
        |---|--:|--:|--:|---|
        {% for r in summary.ranked -%}
        | {{ r.name }} | {{ r.orders }} | {{ '{:,.2f}'.format(r.total) }} | {{ '{:.0%}'.format(r.total / input.target) }} | {{ r.verdict }} |
        {% endfor %}

        ## Largest order in each region

        | Region | Date | Customer | Product | Amount |
        |---|---|---|---|--:|
        {% for r in summary.ranked -%}
        | {{ r.name }} | {{ r.largest.date }} | {{ r.largest.customer }} | {{ r.largest.product }} | {{ '{:,.2f}'.format(r.largest.amount) }} |
        {% endfor %}
outputs:
  total: "{{ summary.total }}"
  behind_target: "{{ summary.behind }}"
  report: "out/{{ report.file.name }}"
