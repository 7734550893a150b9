import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from socketserver import StreamRequestHandler, TCPServer
from threading import Thread
from types import SimpleNamespace

import pytest
import torch
from safetensors.numpy import load

from pipeline.commands.ray_cluster import Cluster
from pipeline.commands.sweep import plan_runs
from pipeline.config.options import checked, values_of
from pipeline.config.presets import PRESETS
from pipeline.data import splits
from pipeline.data.load import load_dataset
from pipeline.data.sources.listing import TEST
from pipeline.runs.opening import folder_for
from pipeline.runs.resolving import first_facts, first_spec
from pipeline.store.folder import Run
from pipeline.store.naming import default_folder, run_name
from profiling.files import write_json

pytestmark = pytest.mark.slow

LISTS = "--max-params=20k,30k", "--precision=fp32", "--set=train.steps=3", "--set=search.steps=30"


def genotypes(sweep):
    return {p.parts[-3]: p.read_text() for p in sweep.glob("*/search/genotype.json")}


def steps_in(checkpoint):
    with suppress(FileNotFoundError):
        return int(load(checkpoint.read_bytes())["steps_done"])
    return 0


def descendants(pid):
    children = [
        int(c) for f in Path(f"/proc/{pid}/task").glob("*/children") for c in f.read_text().split()
    ]
    return children + [each for child in children for each in descendants(child)]


def holder_of(lock, ancestor):
    """The process, among those that `ancestor` started, that has `lock` open."""
    for pid in descendants(ancestor):
        if any(os.path.realpath(fd) == str(lock) for fd in Path(f"/proc/{pid}/fd").glob("*")):
            return pid
    raise AssertionError("no worker holds the run")


@pytest.fixture
def proxy():
    """A proxy on loopback that notes what it is asked for, and passes nothing on."""
    asked = []

    class Noting(StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline())

    with TCPServer(("127.0.0.1", 0), Noting) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_address[1]}"
        names = {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1,localhost"}
        yield names | {name.upper(): value for name, value in names.items()}, asked
        server.shutdown()


def listening_addresses(pids):
    own = {os.path.realpath(fd) for pid in pids for fd in Path(f"/proc/{pid}/fd").glob("*")}
    inodes = {found[1] for name in own if (found := re.search(r"socket:\[(\d+)", name))}
    tables = (path.read_text() for path in Path("/proc/net").glob("tcp*"))
    sockets = (line.split() for table in tables for line in table.splitlines()[1:])
    return {row[1].partition(":")[0] for row in sockets if row[3] == "0A" and row[9] in inodes}


@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker through /proc")
def test_a_sweep_on_ray_survives_a_killed_worker_and_equals_one_without(
    flags, command, proxy, tmp_path
):
    assert command("sweep", *flags, *LISTS, "--out", tmp_path / "plain")[0] == 0

    out, log = tmp_path / "ray", tmp_path / "log.txt"
    words = [sys.executable, "-m", "pipeline", "sweep", *flags, *LISTS, "--out", out, "--ray=local"]
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())} | proxy[0]
    with log.open("w") as file:
        driver = subprocess.Popen(words, stdout=file, stderr=file, env=environment)
    while not (saved := list(out.glob("*/search/checkpoint.older.safetensors"))):
        assert driver.poll() is None, log.read_text()
        time.sleep(0.01)
    addresses = listening_addresses([driver.pid, *descendants(driver.pid)])
    worker = holder_of(saved[0].parents[1] / ".lock", driver.pid)
    os.kill(worker, signal.SIGKILL)
    # A search that began again would overwrite this with the checkpoint of an earlier step.
    steps = [steps_in(saved[0])]
    while driver.poll() is None:
        steps.append(steps_in(saved[0].with_name("checkpoint.safetensors")))
        time.sleep(0.01)
    assert driver.wait() == 0, log.read_text()

    assert addresses
    assert all(address.endswith("0100007F") for address in addresses)  # 127.0.0.1, as /proc has it
    assert proxy[1] == []
    assert min(filter(None, steps[1:])) > steps[0] > 0
    assert len(genotypes(out)) == 2
    assert genotypes(out) == genotypes(tmp_path / "plain")
    for name in genotypes(out):
        history = Path(name, "search/history.csv")
        assert (out / history).read_text() == (tmp_path / "plain" / history).read_text()


def test_baselines_are_shared_and_a_failed_run_loses_no_other(flags, command, tmp_path):
    words = [
        *("sweep", *flags, "--method=random,mc-darts", "--seed=0,1", "--precision=fp32"),
        *("--baselines=resnet-matched,shufflenet_v2_x0_5", "--set=train.stock_baselines_up_to=1M"),
        *("--set=train.steps=2", "--set=search.steps=1", "--out", tmp_path),
    ]
    blocked = tmp_path / "mc-darts-30k-seed1"
    blocked.write_text("in the way")
    status, out, message = command(*words)
    assert (status, "1 of 4 runs failed" in message) == (1, True)
    assert "±" in out

    blocked.unlink()
    status, report = command(*words)[0], (tmp_path / "report/report.md").read_text()
    assert (status, report.count("It fits the budget")) == (0, 4)
    scores = {
        path.parts[-4]: json.loads(path.read_bytes())["training"]["val_accuracy"]
        for path in tmp_path.glob("*/models/searched/metrics.json")
    }
    chosen = re.search(r"The best run is (\S+),", report.partition("###")[0])[1]
    assert scores[chosen] == max(scores.values())
    assert (tmp_path / re.search(r"not for use: (\S+):", report)[1]).exists()
    for section in report.split("\n## ")[-4:]:
        opening = section.partition("###")[0]
        assert ("resnet-matched (" in opening, "shufflenet_v2_x0_5 (" in opening) == (True, True)
    rows = json.loads((tmp_path / "report/results.json").read_bytes())["rows"]
    models = sorted(row["name"].split("/")[1] for row in rows if row["accuracy"] is not None)
    assert models == ["resnet-matched"] * 2 + ["searched"] * 4 + ["shufflenet_v2_x0_5"]
    assert len(list(tmp_path.glob("*/models/shufflenet_v2_x0_5"))) == 1


def record_of(run, spec, given):
    """The content of a run's run.json, as though it had been made with these options."""
    facts = first_facts(given, given).model_dump()
    record = json.loads((run / "run.json").read_bytes())
    return record | {"settings": values_of(spec), "given": given, "facts": facts}


def test_a_run_that_joins_a_sweep_has_its_splits_and_its_defaults(
    flags, tiny, command, tmp_path, monkeypatch
):
    short = "--method=random", "--baselines=none", "--precision=fp32", "--set=train.steps=2"
    words = "sweep", *flags, *short, "--out", (out := tmp_path / "sweep")
    assert command(*words, "--seed=0")[0] == 0

    # A later release has another default, and draws its splits in another way.
    monkeypatch.setitem(PRESETS["smoke"], "train.batch_size", 8)
    monkeypatch.setitem(splits.DRAWS, TEST, (0.3, 10_000))
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "cache"))
    assert command(*words, "--seed=0,1")[0] == 0
    first, joined = (Run.open(out / f"random-30k-seed{seed}").record for seed in (0, 1))
    today = load_dataset(tiny["data"]).manifest.fingerprint
    assert joined.data.fingerprint == first.data.fingerprint != today
    assert joined.settings.train.batch_size == 16
    assert values_of(joined.settings) == values_of(first.settings) | {"seed": 1}


def test_a_run_that_joins_a_sweep_keeps_the_whole_length_of_its_training(
    copy, tmp_path, monkeypatch
):
    given = checked({"preset": "standard", "data": "demo", "max_params": "100k"})
    first, out = first_spec(given), tmp_path / "sweep"
    write_json(out / run_name(first) / "run.json", record_of(copy, first, given))
    monkeypatch.setitem(PRESETS["standard"], "train.steps", 20_000)
    _, joined = plan_runs(given, {"seed": "0,1"}, out).values()
    assert first_spec(joined).train == first.train


def test_an_unconstrained_run_can_join_a_sweep_of_budgets(copy, tmp_path):
    given = checked({"preset": "quick", "data": "demo", "max_params": "100k"})
    first, out = first_spec(given), tmp_path / "sweep"
    write_json(out / run_name(first) / "run.json", record_of(copy, first, given))
    _, joined = plan_runs(given, {"method": "mc-darts,darts"}, out).values()
    assert (first_spec(joined).method, first_spec(joined).max_params) == ("darts", None)


def test_a_stored_standard_run_in_darts_is_found_and_joined_as_it_was(copy, tmp_path, monkeypatch):
    given = checked({"preset": "standard", "data": "demo", "max_macs": "20M"})
    as_it_was = first_spec(given | {"space": "darts", "baselines": ("resnet-matched",)})
    record = record_of(copy, as_it_was, given)
    monkeypatch.chdir(tmp_path)
    for folder in (default_folder(as_it_was), Path("sweep", run_name(as_it_was))):
        write_json(folder / "run.json", record)

    assert folder_for(given) == default_folder(as_it_was)
    stored, control = plan_runs(given, {"method": "mc-darts,random"}, Path("sweep")).values()
    assert stored["baselines"] == ("resnet-matched",)
    assert first_spec(control).space == "darts"


def test_a_sweep_holds_no_file_open_for_a_finished_run(flags, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))"
    program = f"{limit}; import pipeline.cli; pipeline.cli.main()"
    short = "--method=random", "--baselines=none", "--precision=fp32", "--set=train.steps=1"
    words = "sweep", *flags, *short, "--seed", ",".join(map(str, range(16))), "--out", tmp_path
    subprocess.run([sys.executable, "-c", program, *words], check=True)
    assert len(json.loads((tmp_path / "report/results.json").read_bytes())["rows"]) == 16


@pytest.mark.parametrize(
    ("device", "nodes", "cores", "gpus"),
    [
        ("auto", [{"CPU": 8}], 1, 0),
        ("auto", [{"CPU": 2}, {"CPU": 24, "GPU": 4}], 6, 1),
        ("cuda", [{"CPU": 2}], 4, 1),
        ("cpu", [{"CPU": 96, "GPU": 1}], 1, 0),
    ],
)
def test_what_a_task_asks_of_a_cluster(device, nodes, cores, gpus):
    described = SimpleNamespace(
        nodes=lambda: [{"Alive": True, "Resources": node} for node in nodes],
        cluster_resources=lambda: sum(map(Counter, nodes), Counter()),
    )
    assert Cluster(described, device, {}).needs() == {"num_cpus": cores, "num_gpus": gpus}


def test_a_sweep_that_was_stopped_plans_the_recipes_of_one_that_was_not(copy, tmp_path):
    given = checked({"preset": "quick", "data": "demo", "max_params": "100k"})

    def planned():
        runs = plan_runs(given, {"method": "mc-darts,mc-pc-darts,random"}, tmp_path / "sweep")
        return {folder: first_spec(values) for folder, values in runs.items()}

    (folder, first), *_ = (whole := planned()).items()
    write_json(folder / "run.json", record_of(copy, first, given))
    assert planned() == whole
