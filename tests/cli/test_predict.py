import csv
import io
import json
import re
import tracemalloc
from pathlib import Path

import pytest

from harness.samples import character, characters, texts, wave
from kshot.cli import resuming
from kshot.client import Client
from kshot.models.errors import KshotError

MESSY = """ref,Text,label,amount
a,my parcel is lost,x,-2.5
b,,x,1

c,one,cell,too,many
d,"a stray quote,x,1
e,=cmd() refund my payment <script>alert(1)</script>,x,@1

"""


@pytest.fixture(scope="module")
def client(embedded):
    with Client(embedded.url) as client:
        client.adapt(texts(), "cli-texts")
        yield client


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def numbers(count):
    Path("x.csv").write_text("id,x\n" + "".join(f"r{n},{n / count}\n" for n in range(count)))


def test_every_row_gets_one_output_row_with_its_columns_kept(run, client):
    Path("new.csv").write_text(MESSY)
    done = run("predict cli-texts new.csv --format csv")
    rows = table(done.stdout)
    assert [row["ref"] for row in rows] == ["a", "b", "", "c", "d", "e"]
    assert [row["label"] for row in rows] == ["delivery", "", "", "", "", "billing"]
    assert [bool(row["error"]) for row in rows] == [not row["label"] for row in rows]
    assert (rows[0]["input_label"], rows[0]["amount"], rows[5]["amount"]) == ("x", "-2.5", "'@1")
    assert rows[5]["Text"].startswith("'=cmd")
    assert (done.exit_code, "4 of 6 rows have an error, first row 2" in done.stderr) == (0, True)
    strict = run("predict cli-texts new.csv --strict --explain 1")
    lines = [json.loads(line) for line in strict.stdout.splitlines()]
    assert (strict.exit_code, len(lines), len(lines[0]["neighbors"])) == (1, 6, 1)
    assert "label" not in lines[1]
    assert "delivery" in run("predict cli-texts new.csv --format table").stdout


def test_a_page_groups_by_class_and_keeps_text_as_text(run, client):
    Path("new.csv").write_text(MESSY)
    run("predict cli-texts new.csv --out page.html")
    page = Path("page.html").read_text()
    assert re.findall("<summary>(.*?)<", page) == [
        "billing (1)",
        "delivery (1)",
        "Not answered (4)",
    ]
    assert ("<script" in page, "&lt;script&gt;" in page) == (False, True)
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv", "page.html"]


def test_a_gallery_orders_each_class_by_confidence(run, client):
    client.adapt(characters([1, 1]), "cli-images", initialization="omniglot")
    Path("new").mkdir()
    for number in range(6):
        Path(f'new/"<{number}>.png').write_bytes(character(number % 3, 5 + number))
    Path("new/broken.png").write_bytes(b"junk")
    page = run("predict cli-images new --format html").stdout
    assert (page.count('<img src="data:image/jpeg'), page.count("&quot;&lt;")) == (6, 6)
    for group in page.split("<summary>")[1:3]:
        shares = [*map(int, re.findall(r"<b>(\d+)%", group))]
        assert shares
        assert shares == sorted(shares, reverse=True)


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl", "out.html"])
def test_an_interrupted_run_resumes_from_its_version_with_every_row_once(
    run, client, monkeypatch, out
):
    task = client.adapt(wave(0)[0], "cli-wave", initialization="sinusoid-maml")
    numbers(700)
    run(f"predict cli-wave x.csv --out whole-{out}")
    write = resuming.ResumableOutput.write

    def die_in_the_second_write(self, text):
        if self.checkpoint.size:
            self.file.write(text[:100].encode())
            raise OSError("the disk is full")
        write(self, text)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(resuming.ResumableOutput, "write", die_in_the_second_write)
        run(f"predict cli-wave x.csv --out {out}")
    task.add(wave(1)[0])
    with pytest.raises(KshotError, match="unfinished run"):
        run(f"predict cli-wave x.csv --out {out} --top-k 2")
    assert "Resuming after 256 of 700" in run(f"predict cli-wave x.csv --out {out}").stderr

    def rounded(name):
        return re.sub(r"\d+\.\d+", lambda found: f"{float(found[0]):.1f}", Path(name).read_text())

    assert rounded(out) == rounded(f"whole-{out}")
    assert not list(Path().glob("*.progress"))


def test_memory_does_not_grow_with_the_file(run, client):
    client.adapt([{"x": x, "target": x} for x in range(5)], "cli-flat")
    peaks = []
    for count in (1500, 6000):
        Path("x.csv").write_text("x,note\n" + f"1,{'long note ' * 100}\n" * count)
        tracemalloc.start()
        run("predict cli-flat x.csv --out out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
    assert len(table(Path("out.csv").read_text())) == 6000


def test_an_export_reads_a_table_as_the_service_does(run, client):
    rows = [{"zip": f"0{n % 2}134", "size": n * 500.0, "target": n + n % 2 * 9} for n in range(12)]
    client.adapt(rows, "cli-rent").export("rent.safetensors")
    Path("x.csv").write_text("size;zip\n1.500;01134\n2000,5;00134\ninf;00134\n7\n")
    served, offline = (
        table(run(f"predict {task} x.csv --format csv").stdout)
        for task in ("cli-rent", "rent.safetensors")
    )
    assert [float(row["value"]) for row in served[:2]] == pytest.approx([12, 4], abs=1.5)
    for own, other in zip(served, offline, strict=True):
        assert (own["value"][:4], own["error"]) == (other["value"][:4], other["error"])
    assert ("infinity" in served[2]["error"], "fewer cells" in served[3]["error"]) == (True, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [("x.csv --out x.csv", "overwrite"), ("x.csv --out a.xlsx", "must end in"), ("x.csv", "text")],
)
def test_a_run_that_cannot_work_stops_before_it_writes(run, client, arguments, words):
    numbers(2)
    with pytest.raises(KshotError, match=words):
        run(f"predict cli-texts {arguments}")
    assert Path("x.csv").read_text().startswith("id,x")
