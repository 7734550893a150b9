import pytest
import torch

from pipeline.config.schema import ComputeSettings
from pipeline.training import compute
from profiling.errors import InputError


@pytest.fixture(params=["old driver", "old GPU"])
def mend(request, monkeypatch):
    """A GPU that cannot be used. This tests what is said of one, and nothing of CUDA itself."""

    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    answers = {
        "torch.cuda.is_available": request.param == "old GPU",
        "torch.cuda.device_count": 1,
        "torch.cuda.get_device_capability": (7, 0),
        "torch.cuda.get_arch_list": ["sm_75"],
        "pipeline.training.compute.gpu_problem": None,
        "pipeline.training.compute.gpu_name": "Tesla V100",
        "pipeline.training.compute.newest_cuda": "12.4",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch, "ones", no_kernel)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    return "CUDA up to 12.4" if request.param == "old driver" else "compute capability 7.0"


def test_it_is_named_with_the_torch_to_install(mend, capsys):
    assert compute._best_device.__wrapped__().type == "cpu"
    said = capsys.readouterr().err
    assert all(words in said for words in ("Tesla V100", mend, "built for CUDA 12.6"))
    with pytest.raises(InputError, match=mend):
        compute.choose_device("cuda")


@pytest.mark.parametrize(("cores", "spare", "threads"), [(2, True, 1), (4, True, 2), (2, False, 2)])
def test_a_core_is_spared_only_if_all_would_be_taken(monkeypatch, cores, spare, threads):
    monkeypatch.setattr(compute, "_usable_cores", lambda: cores)
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with compute.Compute(
            torch.device("cpu"), ComputeSettings(spare_core=spare)
        ).sparing_a_core():
            assert torch.get_num_threads() == threads
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(usual)
