import pytest

from helpers import write_plugin
from report_samples import PLUGINS, make_compound_table


@pytest.fixture
def heat_request():
    make_compound_table().to_csv("heat.csv", index=False)
    write_plugin()
    return {"data": "heat.csv", "target": "Cp", "plugins": PLUGINS}
