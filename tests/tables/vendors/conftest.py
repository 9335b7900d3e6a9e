import zipfile

import pytest

from hushcount.donor.tables.layout import Layout
from hushcount.study.tables.importing import import_exports


@pytest.fixture(params=["folder", "zip"])
def save(request, tmp_path):
    """Save made-up files as an export."""

    def save_files(files, name="export"):
        if request.param == "zip":
            with zipfile.ZipFile(tmp_path / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
                for inner, content in files.items():
                    archive.writestr(inner, content)
            return tmp_path / f"{name}.zip"
        for inner, content in files.items():
            path = tmp_path / name / inner
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content, encoding="utf-8")
        return tmp_path / name

    return save_files


@pytest.fixture
def days(save):
    """Import made-up files, and give steps, sleep and weight by month and day."""

    def import_files(files, zone=None, order=None, **options):
        table = import_exports(save(files), Layout(time_zone=zone, date_order=order), **options).table
        return {f"{date:%m-%d}": tuple(values) for _, date, *values in table.rows()}

    return import_files
