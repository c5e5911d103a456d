import numpy as np
import pandas as pd
import pytest
import zarr

from dask_screenkhorn.io.files import FileReader

from ..support import store

VALUES = [[1.5, 1200], [-2.25, 30], [0.1, 4]]
CLEAN = "name,lat,pop\nA,1.5,1200\nB,-2.25,30\nC,0.1,4\n"


def read(tmp_path, text, columns=("lat", "pop"), **options):
    path = tmp_path / "t.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return FileReader(**options).read(str(path), columns, (2,)).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace("1.5", '"1,5"').replace("-2.25", '"-2,25"').replace("0.1", '"0,1"'),
        CLEAN.replace("-", "−"),
        "\ufefflat,pop\n1.5,1200\n-2.25,30\n0.1,4",
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Towns; 2020, revised\n\nBy size,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\nB", "\n\n,,\nB") + "\n,,\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("name,lat,pop", "Name, LAT ,Pop"),
        CLEAN.replace("A,", '"A, the\nbig",'),
        CLEAN.replace("1.5", "１．５"),
        CLEAN.replace(",", " "),
        CLEAN.replace("C,", "Total,"),
        "# lat,pop\n1.5,1200\n-2.25,30\n0.1,4",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == VALUES


@pytest.mark.parametrize(
    "text",
    [
        "1.5,1200\n-2.25,30\n0.1,4",
        "x,y\n1.5,1200\n-2.25,30\n0.1,4",
        "Points\n\nx;y\n1,5;1200\n-2,25;30\n0,1;4",
        "1,5;1200\n-2,25;30\n0,1;4",
        "sep=,\n1.5,1200\n-2.25,30\n0.1,4",
        "# Source: a survey\n# Year: 2020\n1.5,1200\n-2.25,30\n0.1,4",
        "Points of 2020\n\n1.5,1200\n-2.25,30\n0.1,4",
        "Points, revised\n\ndim 1,dim 2\n1.5,1200\n-2.25,30\n0.1,4",
        "# x y\n1.5e+00 1.2e+03\n-2.25e+00 3.0e+01\n1.0e-01 4.0e+00\n",  # np.savetxt
    ],
)
def test_all_columns(tmp_path, text):
    assert read(tmp_path, text, None) == VALUES


def test_one_column_with_decimal_commas(tmp_path):
    for columns in (None, ["w"]):
        assert read(tmp_path, "w\n0,5\n1,25\n2\n", columns) == [[0.5], [1.25], [2]]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (CLEAN.replace("30", ""), ["pop"], "'pop', line 3: the cell is empty"),
        (CLEAN.replace("30", "n/a"), ["pop"], "line 3: 'n/a'"),
        (CLEAN.replace("30", "inf"), ["pop"], "line 3: 'inf'"),
        (CLEAN.replace("B,", "B,b,"), ["pop"], "line 3 has more cells"),
        (CLEAN.replace("0.1", '"0,1"'), ["lat"], "line 4: '0,1'.*decimal mark"),
        (CLEAN + "Total,,1234\n", ["pop"], "line 5.*totals"),
        (CLEAN + "Sum:,7,1240\n", ["lat"], "line 5.*totals"),
        (CLEAN + "Subtotal,0,1234\nGrand total,0,1234\n", ["pop"], "line 6.*totals"),
        ("w\n1\n\n2\n", None, "line 3 is empty"),
        ("1,5\n2,05\n", None, "two columns, or one"),
        (CLEAN, ["lon"], "no columns named 'lon'; its columns are name, lat, pop"),
        (CLEAN.replace("name", "POP").replace("pop", "Pop"), ["pop"], "2 columns named"),
        (CLEAN, None, "'name', line 2: 'A'"),
        ("x;y\n1,234;1\n", ["x"], "line 2: '1,234'.*--decimal"),
        ("1.5,oops\n2,3\n4,5\n", None, "line 1: 'oops'"),
        (",x\n0,1.5\n1,2.5\n", None, "no name"),
        ("0,1\n1.5,2\n2.5,3\n", None, "header or a point"),
        ('w\n1\n""\n2\n', None, "line 3"),
        ("w\nunknown\n1\n2\n", None, "line 2: 'unknown'"),
        ("x,y\nunknown,unknown\n1,2\n", None, "line 2: 'unknown'"),
        ("n/a,,3\n1,2,3\n", None, "line 1: 'n/a'"),
        ("5,6\n1,2\n3,4\n", ["1", "2"], "no header"),
        ("# x y\n1.5 2\n3 4\n", ["x"], "no columns named 'x'|no header"),
        ("w\n0.5,1\n0.25,3\n", ["w"], "line 2 has more cells"),
        ('x,y\n"1,2\n3,4\n', ["x"], "not a regular table"),
        ("lat,pop\n", None, "no rows"),
        ("lat,pop\n", ["lat"], "no rows"),
        ("", None, "no rows"),
        (CLEAN.replace("A", "Ä").encode("cp1252"), ["lat"], "--encoding"),
    ],
)
def test_doubt_is_an_error_that_names_its_cause(tmp_path, text, columns, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text, columns)


@pytest.mark.parametrize("above", ["", "w\n", 'Report\n""\nw\n', "Report\n\nw\n", "# made up\nw\n"])
def test_one_column_under_titles(tmp_path, above):
    assert read(tmp_path, above + "０．５\n1.25\n2\n", None) == [[0.5], [1.25], [2]]


@pytest.mark.parametrize("fault", ["inf", "n/a", "#DIV/0!", "about 0.5", "5 kg", "-", '""'])
@pytest.mark.parametrize("header", ["", "w\n", "w\n\n"])
def test_a_faulty_first_value_is_no_header(tmp_path, header, fault):
    with pytest.raises(ValueError, match=f"line {len(header.splitlines()) + 1}: "):
        read(tmp_path, f"{header}{fault}\n1.25\n2\n", None)


def test_columns_come_with_their_names(tmp_path):
    (tmp_path / "t.csv").write_text("Y,Z,X\n5,6,4\n")
    np.savez(tmp_path / "t.npz", X=[4], Y=[5])
    for name, wanted in ("t.csv", "xy"), ("t.npz", "XY"):
        values, columns, _ = FileReader().contents(str(tmp_path / name), wanted, (2,))
        assert (values.tolist(), columns) == ([[4, 5]], ["X", "Y"])


@pytest.mark.parametrize(
    ("target", "columns"),
    [
        ("x,y\n1.250,2.500\n", None),
        ("1.250,2.500\n", None),
        ("x;y\n1.25;2.500\n", None),
        ("x\ty\n1.25\t2.5\n", None),
        ("x;y;w\n1.250;2.500;0.5\n", "xy"),
    ],
)
def test_the_decimal_option_leaves_a_clear_file_alone(tmp_path, target, columns):
    assert read(tmp_path, target, columns, decimal=",") == [[1.25, 2.5]]


@pytest.mark.parametrize(
    ("others", "expected"), [("0,5;a", 1.234), ("0.5;a", 1234), ("1.000.000;", 1.234)]
)
def test_another_column_shows_the_decimal_mark(tmp_path, others, expected):
    assert read(tmp_path, f"x;u;v\n1,234;{others}\n7;n/a;b\n", ["x"]) == [[expected], [7]]


@pytest.mark.parametrize("others", ["0,5;0.5\n7;1;1", "1.5;2\n7;beta;2"])
def test_text_and_columns_that_disagree_show_nothing(tmp_path, others):
    with pytest.raises(ValueError, match="t.csv, column 'x', line 2: '1,234'.*--decimal"):
        read(tmp_path, f"x;u;v\n1,234;{others}\n", ["x"])


def test_naming_columns_is_advised_only_if_they_were_not_named(tmp_path):
    with pytest.raises(ValueError, match="name the columns"):
        read(tmp_path, CLEAN, None)
    with pytest.raises(ValueError, match="'A' is not a finite number. Mend it$"):
        read(tmp_path, CLEAN, ["name"])
    np.savez(npz := str(tmp_path / "t.npz"), x=[1, -2], y=[1], z=[[1, 2]])
    zarr.save_group(group := str(tmp_path / "t.zarr"), x=np.ones(2))
    for path, columns, message in [
        (npz, "w", "t.npz has no array named 'w'; it holds x, y, z"),
        (npz, "xy", "t.npz differ in length: x 2, y 1"),
        (group, "w", "t.zarr has no 'w'. Candidates: x"),
    ]:
        with pytest.raises(ValueError, match=message):
            FileReader().read(path, columns, (1,))
    for column, message in ("z", "weights are a vector"), ("x", "number 2 is -2"):
        with pytest.raises(ValueError, match=f"t.npz.*{message}"):
            FileReader().weights(npz, column)


def test_every_digit_is_kept(tmp_path):
    values = np.random.default_rng(0).normal(size=(200, 2)).tolist()
    assert read(tmp_path, "".join(f"{x!r},{y!r}\n" for x, y in values), None) == values


def test_options_settle_doubt(tmp_path):
    assert read(tmp_path, "0,5\n1,25\n", None, decimal=",") == [[0.5], [1.25]]
    assert read(tmp_path, "x;y\n1,234;1\n", ["x"], decimal=",") == [[1.234]]
    assert read(tmp_path, "x;y\n1,234;1\n", ["x"], decimal=".") == [[1234]]
    assert read(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16") == VALUES


def test_other_formats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values, reader = np.array(VALUES), FileReader()
    pd.DataFrame(VALUES, columns=["Lat", "pop"]).assign(name="A").to_parquet("t.parquet")
    np.save("t.npy", values)
    np.savez("t.npz", points=values, lat=values[:, 0], pop=values[:, 1])
    store("t.zarr", values, (2, 2))
    for path, columns in [
        ("t.parquet", ["lat", "pop"]), ("t.npy", None), ("t.npz", None), ("t.npz", ["lat", "pop"]),
        ("t.zarr", None),
    ]:  # fmt: skip
        assert reader.read(path, columns, (2,)).tolist() == VALUES
    with pytest.raises(ValueError, match="points, lat, pop"):
        reader.weights("t.npz", None)
    with pytest.raises(ValueError, match="one column"):
        reader.weights("t.npy", None)


def test_ids_are_text_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids, reader = ["007", "NA", "1.50", "=A1", "Å, b"], FileReader()
    frame = pd.DataFrame({"id": ids, "x": np.arange(5.0), "n": np.arange(5) + 2**60})
    (tmp_path / "t.csv").write_text(
        "Title\n\n" + frame.to_csv(index=False).replace("\nNA", "\n,,\nNA")
    )
    frame.to_parquet("t.parquet")
    frame.set_index("id").to_parquet("index.parquet")
    np.savez("t.npz", id=ids, x=frame.x, n=frame.n)
    np.savez("bytes.npz", id=np.char.encode(ids), x=frame.x, n=frame.n)
    group = zarr.create_group("t.zarr")
    group.create_array("id", shape=(5,), dtype=str)[:] = ids
    for name in "xn":
        group.create_array(name, data=frame[name].to_numpy())
    for path in ("t.csv", "t.parquet", "index.parquet", "t.npz", "bytes.npz", "t.zarr"):
        assert reader.ids(path, "id").tolist() == ids
        assert reader.ids(path, "n").tolist() == [str(2**60 + k) for k in range(5)]
        assert reader.weights(path, "x").tolist() == [0, 1, 2, 3, 4]
    (tmp_path / "gap.csv").write_text("id,x\na,1\n,2\n")
    np.savez("gap.npz", id=[1, np.nan])
    for path, place in (("gap.csv", "line 3"), ("gap.npz", r"id\[1\]")):
        with pytest.raises(ValueError, match=f"{path}.*{place}: the id is empty"):
            reader.ids(path, "id")
