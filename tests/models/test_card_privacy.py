"""A card that is served must not show the cells that it was trained on."""

import json

from kshot.models.encoders import public_spec
from kshot.models.encoders.columns import Columns
from kshot.models.encoders.rows import RowEncoder
from kshot.models.encoders.table import TableEncoder

ROWS = [{"email": f"user{n % 3}@example.com", "salary": 73_519.0} for n in range(9)]


def test_a_card_of_format_1_is_served_without_its_cells():
    spec = RowEncoder(Columns.fit(ROWS)).spec
    assert "example.com" in json.dumps(spec)
    assert public_spec(spec) == {"name": "rows", "columns": [{"name": "email"}, {"name": "salary"}]}


def test_a_new_card_holds_no_cell_even_in_its_file():
    spec = TableEncoder(dense=True).fit(ROWS).spec
    assert "example" not in json.dumps(spec)
    assert public_spec(spec)["columns"] == [
        {"name": "email", "type": "category"},
        {"name": "salary", "type": "number"},
    ]
