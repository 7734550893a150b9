import csv
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import pipeline
from pipeline.data.load import load_dataset
from profiling.runtimes.registry import predict

pytestmark = pytest.mark.slow


def stored(path):
    return json.loads(path.read_bytes())


def modified(folder):
    return {
        str(p.relative_to(folder)): p.stat().st_mtime_ns for p in folder.rglob("*") if p.is_file()
    }


def test_a_run_has_the_documented_files_and_rows(finished, tiny):
    assert set(modified(finished.folder)) >= {
        *("run.json", "manifest.json", "search/genotype.json", "search/history.csv"),
        *(f"models/searched/{n}" for n in ("weights.safetensors", "metrics.json", "model.onnx")),
        *(f"bundle/{n}" for n in ("model.onnx", "model.int8.onnx", "model.json", "device.pyz")),
        *(f"report/{n}" for n in ("report.html", "report.md", "results.csv", "results.json")),
    }
    results = stored(finished.folder / "report/results.json")
    assert results == {"format": 1, "rows": finished.rows, "next_steps": results["next_steps"][:3]}
    assert [row["rank"] for row in finished.rows] == [1, 2, 3, 4]
    assert {s["state"] for s in stored(finished.folder / "run.json")["stages"].values()} == {"done"}
    test = load_dataset(tiny["data"]).test
    for row in finished.rows:
        file = finished.folder / row["file"]
        assert row["kind"] == ("searched" if row["name"] == "searched" else "baseline")
        assert 27_000 <= row["params"] <= 30_000
        assert row["file_bytes"] == file.stat().st_size
        assert row["accuracy"] == pytest.approx(
            np.mean(predict(file, test.images).argmax(1) == test.labels)
        )
        assert row["accuracy"] > 0.8
    history = list(
        csv.DictReader((finished.folder / "search/history.csv").read_text().splitlines())
    )
    assert [int(row["step"]) for row in history] == list(range(1, 13))


def test_finished_stages_are_not_redone_in_a_moved_run(copy, command, work):
    before = modified(copy)
    assert (command("run", "--out", copy)[0], work.jobs) == (0, ["report"])
    changed = {
        name.split("/")[0] for name, time in modified(copy).items() if before.get(name) != time
    }
    assert changed <= {"run.json", ".run.json.spare", "report", "bundle", ".lock"}


def test_a_changed_setting_redoes_only_what_it_touches_and_keeps_the_old_work(
    copy, finished, command, work
):
    before, weights = modified(copy), (copy / "models/searched/weights.safetensors").read_bytes()
    status, _, messages = command("run", "--out", copy, "--set", "train.steps=5")
    assert status == 0
    assert work.steps == {"search": [], "training": [*range(5), *range(5)]}
    assert "train.steps changed from 30 to 5" in messages  # The user is told why.
    after = modified(copy)
    assert after["search/genotype.json"] == before["search/genotype.json"]
    assert after["bundle/model.onnx"] != before["bundle/model.onnx"]
    assert (copy / "previous/searched-1/weights.safetensors").read_bytes() == weights

    work.clear()
    assert command("run", "--out", copy, "--set", "train.steps=30")[0] == 0
    assert work.steps == {"search": [], "training": []}
    assert (copy / "models/searched/weights.safetensors").read_bytes() == weights
    assert (copy / "bundle/model.onnx").read_bytes() == (
        finished.folder / "bundle/model.onnx"
    ).read_bytes()


def test_a_setting_of_the_decoder_does_not_repeat_the_search(copy, command, work):
    assert command("search", "--out", copy, "--set", "search.convolution_share=1")[0] == 0
    assert (work.jobs, work.steps["search"]) == (["search/fit"], [])
    assert "skip_connect" not in dict(stored(copy / "search/genotype.json")["normal"])


def test_data_that_has_gone_is_named_as_the_cause(copy, command):
    (copy / "models/resnet-matched/metrics.json").unlink()
    (copy / "models/resnet-matched/.metrics.json.spare").unlink()
    record = stored(copy / "run.json")
    record["settings"]["data"] = record["given"]["data"] = str(copy / "gone")
    (copy / "run.json").write_text(json.dumps(record))
    status, _, message = command("retrain", copy)
    assert (status, "Cannot open the data" in message) == (2, True)
    assert (copy / "models/resnet-matched/weights.safetensors").exists()  # Nothing was set aside.


def test_an_added_stock_baseline_trains_nothing_else_and_borrows_no_accuracy(copy, tiny):
    before = modified(copy)
    rows = pipeline.run(
        tiny | {"baselines": "shufflenet_v2_x0_5", "train.stock_baselines_up_to": 0}, copy
    ).rows
    assert modified(copy)["models/searched/model.onnx"] == before["models/searched/model.onnx"]
    assert [(r["name"], r["accuracy"], r["pareto"]) for r in rows if r["kind"] == "baseline"] == [
        ("shufflenet_v2_x0_5", None, False)
    ]


def test_another_budget_or_other_data_is_refused_and_changes_nothing(
    copy, command, images, tmp_path
):
    other = shutil.copytree(images, tmp_path / "other")
    next(other.glob("=*/0.png")).unlink()
    before = (copy / "run.json").read_bytes()
    for words, difference in [
        (("--max-params", "40k"), "30,000 parameters, not 40,000 parameters"),
        (("--data", other), "other data"),
        (("--image-size", "12"), "made for an image size of 9, not 12"),
    ]:
        status, _, message = command("run", "--out", copy, *words)
        assert status == 2
        assert difference in message
    assert (copy / "run.json").read_bytes() == before


def test_stages_one_by_one_give_the_same_model(finished, flags, command, tmp_path):
    run = tmp_path / "run"
    assert command("search", *flags, "--baselines", "none", "--out", run)[0] == 0
    status, _, message = command("export", run)
    assert (status, "retrain stage" in message) == (2, True)
    assert [command(stage, run)[0] for stage in ("retrain", "export", "profile", "report")] == [
        0
    ] * 4
    model = "bundle/model.onnx"
    assert (run / model).read_bytes() == (finished.folder / model).read_bytes()


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"method": "random"}, "control"),
        ({"genotype": "mc-darts-2.0M", "space": "darts"}, "searched"),
        ({"method": "pc-darts", "space": "darts", "max_params": None, "channels": 8}, "searched"),
    ],
)
def test_other_ways_to_a_genotype(tiny, tmp_path, changes, kind):
    quick = {
        "precision": "fp32",
        "search.steps": 2,
        "train.steps": 2,
        "baselines": "shufflenet-matched",
    }
    rows = {row["name"]: row for row in pipeline.run(tiny | quick | changes, tmp_path).rows}
    assert rows["searched"]["kind"] == kind
    limit = rows["searched"]["params"] if "max_params" in changes else 30_000
    assert all(0.8 * limit < row["params"] <= limit for row in rows.values())


@pytest.mark.parametrize("precision", ["fp32", "fp32,fp16", "int8"])
def test_a_size_budget_holds_on_the_file(tiny, tmp_path, precision):
    changes = {"max_params": None, "max_size": "70KB", "precision": precision, "method": "random"}
    results = pipeline.run(tiny | changes | {"train.steps": 2, "baselines": "none"}, tmp_path)
    assert 56_000 < min(path.stat().st_size for path in tmp_path.glob("bundle/*.onnx")) <= 70_000
    assert [row["within_budget"] for row in results.rows].count(True) == 1


def test_both_files_in_8_bits_fit_and_the_cpus_is_shipped_and_compared(tiny, tmp_path):
    changes = {"max_params": None, "max_size": "40KB", "precision": "fp32,int8,uint8"}
    rows = pipeline.run(tiny | changes | {"train.steps": 2, "baselines": "none"}, tmp_path).rows
    assert {row["precision"] for row in rows if row["within_budget"]} == {"int8", "uint8"}
    assert stored(tmp_path / "bundle/model.json")["model"] == "model.uint8.onnx"
    assert "In uint8 it scores" in (tmp_path / "report/report.md").read_text()


def test_the_smallest_file_that_a_refusal_names_can_be_made(tiny, tmp_path):
    given = tiny | {"max_params": None, "train.steps": 2, "search.steps": 2, "baselines": "none"}
    with pytest.raises(pipeline.InputError) as refusal:
        pipeline.run(given | {"max_size": "1KB"}, tmp_path)
    smallest = re.search(r"needs ([\d,]+) bytes", str(refusal.value))[1]
    rows = pipeline.run(given | {"max_size": smallest}, tmp_path).rows
    assert f"{min(row['file_bytes'] for row in rows):,}" == smallest


def test_a_search_whose_alpha_did_not_move_warns(flags, command, tmp_path):
    still = "search.alpha_learning_rate=0", "search.beta_learning_rate=0", "search.steps=1"
    assert (
        "α hardly moved"
        in command("search", *flags, *(f"--set={s}" for s in still), "--out", tmp_path)[2]
    )


def test_a_method_beside_a_genotype_warns(flags, command, tmp_path):
    words = "search", *flags, "--out", tmp_path / "run"
    genotype = tmp_path / "genotype.json"
    assert "--genotype none" not in command(*words, "--method", "random")[2]
    shutil.copy(tmp_path / "run/search/genotype.json", genotype)
    assert "--genotype none" in command(*words, "--genotype", genotype, "--method", "random")[2]


def test_a_limit_on_ram_holds_on_the_file(tiny, tmp_path):
    given = tiny | {"precision": "fp32", "train.steps": 2, "image_size": 32, "max_params": "100k"}
    rows = pipeline.run(given | {"max_ram": "40KB"}, tmp_path / "run").rows
    assert [row["peak_activation_bytes"] <= 40_000 for row in rows] == [True, True]
    with pytest.raises(pipeline.InputError, match=r"needs [\d,]+ bytes of RAM"):
        pipeline.run(given | {"max_ram": "4KB"}, tmp_path / "less")


@pytest.mark.parametrize("space", ["edge", "darts"])
def test_an_input_that_is_not_square_reaches_the_bundle(tiny, images, tmp_path, space):
    changes = {"image_size": "15x10", "space": space, "search.steps": 2, "precision": "fp32"}
    run = pipeline.run(tiny | changes | {"baselines": "shufflenet-matched"}, tmp_path).folder
    card = stored(run / "bundle/model.json")
    assert [card[f"image_{key}"] for key in ("size", "height", "width")] == [None, 10, 15]
    photo = next(images.glob("=*/0.png"))
    readme = (run / "bundle/README.md").read_text()
    example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    for words in (["device.pyz", "predict"], ["-c", example]):
        answer = subprocess.check_output([sys.executable, *words, photo], cwd=run / "bundle")
        assert b"=1+1\t" in answer or answer == b"=1+1\n"


@pytest.mark.parametrize("space", ["edge", "darts"])
def test_the_unsearched_control_is_what_a_search_that_never_moves_finds(tiny, tmp_path, space):
    still = {"search.alpha_learning_rate": 0, "search.beta_learning_rate": 0, "search.steps": 1}
    changes = {"space": space, "baselines": "unsearched", "precision": "fp32", "train.steps": 3}
    rows = pipeline.run(tiny | still | changes, tmp_path).rows
    assert {(row["name"], row["kind"]) for row in rows} == {
        ("searched", "searched"),
        ("unsearched", "control"),
    }
    ours, control = (
        tmp_path / "models" / name / "model.onnx" for name in ("searched", "unsearched")
    )
    assert ours.read_bytes() == control.read_bytes()
    assert "the search changed nothing" in (tmp_path / "report/report.md").read_text()
