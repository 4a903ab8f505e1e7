"""What the benchmarks share: the device, its name in every result, and timing on it."""

import platform
from pathlib import Path

import pytest
import torch


def device_name():
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    from cpuinfo import get_cpu_info

    return f"{get_cpu_info().get('brand_raw', platform.machine())} x{torch.get_num_threads()}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Keep each device's stored runs apart, so that a comparison never crosses hardware."""
    if getattr(config.option, "benchmark_storage", None) == "file://./.benchmarks":
        folder = "".join(letter if letter.isalnum() else "-" for letter in device_name())
        config.option.benchmark_storage = f"file://{Path('.benchmarks', folder)}"


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_update_machine_info(config, machine_info):
    machine_info.update(device=device_name(), torch=torch.__version__)


@pytest.fixture(scope="session")
def device():
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def time_on_device(benchmark, device):
    """Time `run(count)`, which queues `count` units of work, and record the time for one."""

    def measure(run, count, rounds, warmup_rounds=1, **info):
        def finished():
            run(count)
            if device.type == "cuda":
                torch.cuda.synchronize(device)

        benchmark.pedantic(finished, rounds=rounds, warmup_rounds=warmup_rounds)
        benchmark.extra_info.update(info, count=count)
        if benchmark.stats:
            benchmark.extra_info["ms_each"] = 1000 * benchmark.stats.stats.median / count

    return measure
