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
from itertools import takewhile
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

import torch

from bench.cgan_cases import UPDATES
from bench.compare import CGAN_CASES, NAMES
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
HEADLINE = ["batch1", "batch16", "batch64", "predict", *CGAN_CASES]


def start(*arguments: str) -> subprocess.Popen[str]:
    """Run a module."""
    command = [sys.executable, "-m", *arguments]
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=STDOUT, text=True)


def finish(log: str, process: subprocess.Popen[str], so_far: str = "") -> dict[str, Any]:
    """Close the process's input, and log its output. Gives its line of JSON, or else its last."""
    output = so_far + process.communicate()[0]
    (WORK / f"{log}.log").write_text(output)
    passed, last = process.returncode == 0, output.strip().rpartition("\n")[2]
    print(f"{log}: {last if passed else f'FAILED, see {WORK / log}.log'}", flush=True)
    figures = [json.loads(line) for line in output.splitlines() if line.startswith('{"case"')]
    return {"passed": passed} | (figures[0] if passed and figures else {"last line": last})


def run_tests(cases: list[str], inductor: Path) -> dict[str, Any]:
    cores = os.cpu_count() or 1
    pytest = ["pytest", "-q", "--tb=short", "--ignore=tests/kernels/test_compile.py"]
    jobs = {
        "kernels": [*pytest, f"-n{cores // 2}", *KERNEL_TESTS],
        "runs": [*pytest, "-n2", "-m", "gpu", *MARKED_TESTS],
    }
    for case in cases:
        tuned = [f"tuned-{way}" for way in UPDATES] if case in CGAN_CASES else ["tuned"]
        jobs |= {f"compile-{case}-{n}": ["bench.compare", case, f"--only={n}"] for n in tuned}
    jobs |= {f"compile-{case}-engine": ["bench.compare", case, "--only=engine"] for case in cases}
    with ThreadPoolExecutor(cores) as pool:
        found = pool.map(lambda log: finish(log, start(*jobs[log])), jobs)
        results = dict(zip(jobs, found, strict=True))
    # Whatever was tuned on a busy GPU is tuned again, so that no contender is the weaker for it.
    for choice in [*inductor.rglob("*.best_config"), *(WORK / "cache").rglob("*.json")]:
        choice.unlink()
    return {name: results[name] for name in ("kernels", "runs")}


def run_benchmarks(cases: list[str]) -> dict[str, Any]:
    print("timing", flush=True)
    waiting = {case: start("bench.compare", case, "--wait") for case in cases}
    said = {
        case: "".join(takewhile(lambda line: line != "ready\n", process.stdout or ()))
        for case, process in waiting.items()
    }
    return {case: finish(case, process, said[case]) for case, process in waiting.items()}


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
    parser.add_argument("--cases", nargs="+", default=HEADLINE, choices=NAMES)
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
