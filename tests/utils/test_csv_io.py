import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from harness.utils import csv_io

TEXT = st.text(" \t\r\n\"',#=-aé中\x0c\u2028", max_size=5)


@given(
    st.lists(st.tuples(TEXT, st.floats(allow_nan=False, allow_infinity=False), TEXT), max_size=6)
)
@example([("a\r\n\nb", 5e-324, "\r"), ("", -0.1, ""), (" #", 1e308, " ")])
def test_csv_round_trip_is_exact(rows):
    ids, numbers, classes = ([row[index] for row in rows] for index in range(3))
    arrays = {"=x\n": np.array(numbers), "class": np.array(classes, str)}
    text = "".join(csv_io.iter_csv_chunks(ids, arrays))
    parsed_ids, columns = csv_io.from_csv(text, ["class"])
    assert (parsed_ids, columns["=x\n"].tolist(), columns["class"].tolist()) == (
        ids,
        numbers,
        classes,
    )


@pytest.mark.parametrize("text", ["", "id,x\na\n", "id,x\na,1,2\n", "id,x\na,\n", "id,x\na,b\n"])
def test_from_csv_rejects_malformed_text(text):
    with pytest.raises(ValueError):
        csv_io.from_csv(text)
