"""Options that many commands share."""

from typing import Annotated

from cyclopts import Parameter

JsonFlag = Annotated[bool, Parameter(name="--json", help="Print only JSON on standard output.")]
Yes = Annotated[bool, Parameter(alias="-y")]
