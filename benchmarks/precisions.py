"""Time fp32, int8, uint8 and LiteRT files side by side, in turns and on one thread."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from pipeline.config.options import checked
from pipeline.data.dataset import Shape, noise_dataset
from pipeline.planning.measuring import untrained_model, write_source
from pipeline.planning.setup import Setup
from pipeline.runs.resolving import first_spec
from pipeline.targets.target import Export
from profiling.runtimes.registry import RUNTIMES, usual_runtime
from profiling.runtimes.runner import noise
from profiling.timing import timer

NETWORKS = [
    *(({"space": "edge", "max_params": n}, side) for n in ("100k", "1M") for side in (32, 128)),
    ({"space": "darts", "max_params": "100k"}, 32),
    ({"pretrained": "true", "max_params": "200k"}, 96),
]
KEYS = "fp32", "int8", "uint8", "tflite"


def call_of(path):
    runner = RUNTIMES[usual_runtime(path)].load(path, 1)
    return runner.bind(noise(1, runner.image_shape))


def main():
    for given, side in NETWORKS:
        setup = Setup.of(first_spec(checked(given | {"preset": "quick", "runtime": "litert"})))
        dataset = noise_dataset(Shape(10, side, side, 3), 16)
        model = untrained_model(setup.expected(setup.design(dataset.shape)), dataset)
        with TemporaryDirectory() as folder:
            export = Export(write_source(model, dataset, Path(folder)), dataset, False, False)
            calls = []
            for file in (setup.target.files[key] for key in KEYS):
                file.write(export, Path(folder, file.name))
                calls.append(call_of(Path(folder, file.name)))
        times = [1000 * median(own) for own in timer.time_calls(calls, 1.0)]
        figures = (
            f"{k} {ms:.3f} ms ({ms / times[0]:.2f})" for k, ms in zip(KEYS, times, strict=True)
        )
        print(f"{setup.spec.space} {given['max_params']}, {side} px: {', '.join(figures)}")


if __name__ == "__main__":
    main()
