"""Run the GPU tests, then the benchmarks, and write one JSON file. It needs no network.

python -m bench.gpu_check [--out FILE] [--cases CASE...]

The baselines compile while the tests run. Everything is then timed with the GPU to itself.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from bench.cases import CASES
from ganfuse import __version__
from ganfuse.kernels.choice import REFERENCE

WORK = Path("build/gpu-check")
# Without a GPU these run under the interpreter, so they carry no `gpu` mark.
KERNEL_TESTS = [
    "tests/kernels",
    "tests/step",
    "tests/cgan/test_maxout.py",
    "tests/cgan/test_losses.py",
]
MARKED_TESTS = ["tests/run/test_gpu.py", "tests/cgan/test_step.py", "tests/data/test_loaders.py"]
HEADLINE = ["batch1", "batch16", "batch64", "predict"]
CGAN_BENCHMARK = ["bench/test_cgan.py", "-k", "maxout"]


def python(log: str, *arguments: str) -> dict[str, Any]:
    """Run a module, keep its output in a log, and give its status and last line."""
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    (WORK / f"{log}.log").write_text(done.stdout + done.stderr)
    last = (done.stdout.strip() or done.stderr.strip()).rpartition("\n")[2]
    print(f"{log}: {last if done.returncode == 0 else f'FAILED, see {WORK / log}.log'}", flush=True)
    return {"passed": done.returncode == 0, "last line": last}


def run_tests(cases: list[str], inductor: Path) -> dict[str, Any]:
    cores = os.cpu_count() or 1
    pytest = ["pytest", "-q", "--tb=short", "--ignore=tests/kernels/test_compile.py"]
    with ThreadPoolExecutor(max(3, cores + 2)) as pool:
        running = {
            "kernels": pool.submit(python, "kernels", *pytest, f"-n{cores // 2}", *KERNEL_TESTS),
            "runs": pool.submit(python, "runs", *pytest, "-n2", "-m", "gpu", *MARKED_TESTS),
        }
        for case in {"batch1", "batch16", "predict", "width32"}.intersection(cases):
            pool.submit(python, f"kernels-{case}", "bench.compare", case, "--only=engine")
        pool.submit(python, "compile-cgan", "pytest", *CGAN_BENCHMARK, "--benchmark-disable")
        for case in cases:
            pool.submit(python, f"compile-{case}", "bench.compare", case, "--only=tuned")
    # Whatever was tuned on a busy GPU is tuned again, so that no contender is the weaker for it.
    for choice in [*inductor.rglob("*.best_config"), *(WORK / "cache").rglob("*.json")]:
        choice.unlink()
    return {name: future.result() for name, future in running.items()}


def run_benchmarks(cases: list[str]) -> dict[str, Any]:
    def compare(case: str) -> dict[str, Any]:
        only = "--only=engine,tuned" + ",eager" * (case in HEADLINE)
        result = python(case, "bench.compare", case, only, f"--lock={WORK / 'gpu.lock'}")
        return {"passed": True} | json.loads(result["last line"]) if result["passed"] else result

    # Processes start up while another has the GPU.
    with ThreadPoolExecutor(3) as pool:
        results = dict(zip(cases, pool.map(compare, cases), strict=True))
    file = WORK / "cgan.json"
    results["cgan"] = python("cgan", "pytest", *CGAN_BENCHMARK, f"--benchmark-json={file}")
    if results["cgan"]["passed"]:
        for benchmark in json.loads(file.read_text())["benchmarks"]:
            results["cgan"][f"{benchmark['name']} ms"] = benchmark["extra_info"]["ms_each"]
    return results


def write_tables() -> None:
    """Keep each choice, with its time and torch's, in the form of `ganfuse/kernels/tuned/`."""
    (WORK / "tuned").mkdir(exist_ok=True)
    for file in (WORK / "cache" / "choices").glob("*.json"):
        lines = []
        for key, record in sorted(json.loads(file.read_text()).items()):
            times = {name: record["times"][name] for name in (record["choice"], REFERENCE)}
            lines.append(f"{json.dumps(key)}: {json.dumps(record | {'times': times})}")
        name = file.name.partition(f"-{__version__}-")[0]
        (WORK / "tuned" / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=WORK / "results.json")
    parser.add_argument("--cases", nargs="+", default=HEADLINE, choices=[*CASES, "predict"])
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("gpu-check needs an NVIDIA GPU, and torch finds none.")
    began = time.time()
    WORK.mkdir(parents=True, exist_ok=True)
    inductor = Path(
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(WORK.resolve() / "inductor"))
    )
    os.environ["GANFUSE_CACHE"] = str(WORK.resolve() / "cache")
    os.environ.update(OMP_NUM_THREADS="2", TORCHINDUCTOR_COMPILE_THREADS="1")
    results: dict[str, Any] = {name: metadata.version(name) for name in ("torch", "triton")}
    results["tests"] = run_tests(options.cases, inductor)
    results["benchmarks"] = run_benchmarks(options.cases)
    write_tables()
    results |= {"device": torch.cuda.get_device_name(), "seconds": round(time.time() - began)}
    options.out.write_text(json.dumps(results, indent=1) + "\n")
    print(f"wrote {options.out} after {results['seconds']} s")
    parts = [*results["tests"].values(), *results["benchmarks"].values()]
    sys.exit(not all(part["passed"] for part in parts))


if __name__ == "__main__":
    main()
