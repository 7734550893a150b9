"""Running a sweep on Ray. Each run is a task that gets one GPU, or one core if there is no GPU."""

import os
import site
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pipeline.config.schema import Values
from pipeline.console import info
from profiling.errors import InputError

RETRIES = 3
"""A task whose worker is lost starts again, and its run resumes from its checkpoint."""
_HOME = "USERPROFILE" if os.name == "nt" else "HOME"
MOST_CORES_A_GPU = 8


@dataclass(frozen=True)
class Cluster:
    ray: Any
    device: str
    environment: Mapping[str, str]
    """Each task restores these variables, which were changed while Ray started."""

    @cached_property
    def uses_gpus(self) -> bool:
        """`--device cuda` always asks for GPUs, since a cluster may start some only when asked."""
        if self.device != "auto":
            return self.device != "cpu"
        if not (found := self.ray.cluster_resources().get("GPU", 0) > 0):
            info("The cluster has no GPU now, so runs use CPUs. Add --device cuda to ask for GPUs.")
        return bool(found)

    def needs(self) -> dict[str, int]:
        """The resources for one task. A task on a GPU needs cores too, to decode and to export."""
        if not self.uses_gpus:
            return {"num_cpus": 1, "num_gpus": 0}
        nodes = (node["Resources"] for node in self.ray.nodes() if node["Alive"])
        shares = [int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU")]
        # If no node with a GPU is up yet, ask for four cores, which the smallest cloud ones have.
        return {"num_cpus": max(1, min(MOST_CORES_A_GPU, *shares or [4])), "num_gpus": 1}

    def train(
        self, runs: Mapping[Path, Values], train: Callable[[Values, Path], str | None]
    ) -> dict[Path, str | None]:
        """Train every run. Return the reason that each one failed, or None if it succeeded."""
        ray, environment = self.ray, self.environment

        def train_at_home(values: Values, folder: Path) -> str | None:
            os.environ.update(environment)
            return train(values, folder)

        remote = ray.remote(**self.needs(), max_retries=RETRIES, max_calls=1)(train_at_home)
        tasks = {folder: remote.remote(values, folder) for folder, values in runs.items()}
        failures = {}
        for folder, task in tasks.items():
            try:
                failures[folder] = ray.get(task)
            except ray.exceptions.RayError as error:
                failures[folder] = str(error)
        return failures


@contextmanager
def connected(address: str, device: str) -> Iterator[Cluster]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        # With this off, Ray takes loopback for the node's address, and listens nowhere else.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray
    except ModuleNotFoundError as error:
        raise InputError('--ray needs Ray. In the checkout, run: pip install ".[ray]"') from error
    with TemporaryDirectory() as home:
        try:
            if address == "local":
                with _home_of_a_configured_cluster(Path(home)):
                    ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1")
            else:
                ray.init(address)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"Cannot reach Ray at {address}: {error}") from error
        try:
            yield Cluster(ray, device, {_HOME: str(Path.home())} if address == "local" else {})
        finally:
            ray.shutdown()


@contextmanager
def _home_of_a_configured_cluster(home: Path) -> Iterator[None]:
    """Even with statistics off, Ray asks cloud metadata addresses where it is running, unless its
    home folder has a cluster's configuration. So Ray starts in a temporary home folder, which holds
    an empty configuration.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    # Packages that were installed with --user would be looked for under that home.
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    real_home, os.environ[_HOME] = str(Path.home()), str(home)
    try:
        yield
    finally:
        os.environ[_HOME] = real_home
