import io

import openpyxl
import pytest
from lxml import html
from sqlalchemy import NullPool, create_engine

import dagwright

ORDERS = """
    INSERT INTO orders VALUES
        ('2026-09-13', 'Beans', 9000, 'paid'), ('2026-09-14', 'Beans', 1000, 'paid'),
        ('2026-09-20', 'Jugs', 80, 'paid'), ('2026-09-21', 'Beans', 1200.10, 'paid'),
        ('2026-09-27', 'Beans', 49.90, 'paid'), ('2026-09-27', 'Grinder', 689, 'paid'),
        ('2026-09-27', 'Grinder', 689, 'refunded'), ('2026-09-28', 'Beans', 9000, 'paid')
"""


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request, prefect_api):
    url = "sqlite:///shop.db" if request.param == "sqlite" else request.getfixturevalue("postgres").create_database()
    with create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool).begin() as db:
        db.exec_driver_sql("CREATE TABLE orders (placed_on date, product text, amount numeric(10, 2), status text)")
        db.exec_driver_sql(ORDERS)
    dagwright.add_credential("shop", "database", {"url": url})


def test_the_mail_compares_two_weeks_of_paid_orders(run_example, shop, mail):
    run = run_example("database-report", to="finance@example.com", before="2026-09-28")
    assert (run.error, run.outputs) == (None, {"revenue": 1939})
    [message] = mail.messages
    assert message["Subject"] == "Revenue in the week to 27 September: 1,939.00"
    page = html.fromstring(message.get_body("html").get_content())
    assert [[cell.text for cell in row] for row in page.xpath("//tbody/tr")] == [
        ["Beans", "1,250.00", "1,000.00", "+25%"],
        ["Grinder", "689.00", "0.00", "new"],
        ["Jugs", "0.00", "80.00", "-100%"],
    ]
    [attached] = message.iter_attachments()
    assert attached.get_filename() == "revenue-2026-09-28.xlsx"
    assert list(openpyxl.load_workbook(io.BytesIO(attached.get_content())).active.values) == [
        ("product", "this_week", "week_before"),
        ("Beans", 1250, 1000),
        ("Grinder", 689, 0),
        ("Jugs", 0, 80),
    ]

    empty = run_example("database-report", to="finance@example.com", before="2020-01-01")
    assert empty.error["message"] == "No paid order in the two weeks before 2020-01-01."
    assert len(mail.messages) == 1
