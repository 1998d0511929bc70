"""Run rival commands as whole processes, alternating, and compare their medians."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

DATA = Path(os.environ.get("TOKENMILL_BENCH_DATA", Path(__file__).parent / "data"))
TOKENMILL = [sys.executable, "-m", "tokenmill"]

Command = Sequence[str | Path]


@dataclass
class Runs:
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)  # user and system, on all cores
    peak_mb: float = 0  # of the largest single process
    stdout: list[str] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def __str__(self) -> str:
        spread = f"{min(self.seconds):.2f} to {max(self.seconds):.2f}"
        text = f"{self.median:8.2f} s ({spread}, n={len(self.seconds)}), {self.peak_mb:.0f} MB"
        if self.cpu_seconds:
            text += f", {statistics.median(self.cpu_seconds):.2f} s of CPU"
        return text


# A child's peak memory is never less than its parent's, so the parent is this small process.
_LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=file)
sys.exit(bool(status))
"""


def run(command: Command, into: Runs | None = None) -> Runs:
    runs = into or Runs()
    with tempfile.NamedTemporaryFile("w+") as measured:
        launch = [sys.executable, "-S", "-c", _LAUNCHER, measured.name, *map(str, command)]
        done = subprocess.run(launch, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stderr}")
        seconds, cpu_seconds, peak = map(float, measured.read().split())
    runs.seconds.append(seconds)
    runs.cpu_seconds.append(cpu_seconds)
    runs.stdout.append(done.stdout)
    runs.peak_mb = max(runs.peak_mb, peak * (1 if sys.platform == "darwin" else 1024) / 1e6)
    return runs


def compare(
    commands: Mapping[str, Command],
    repeats: int | Mapping[str, int] = 3,
    before: Callable[[str], object] = lambda name: None,
) -> dict[str, Runs]:
    """`before(name)` runs untimed ahead of each run, to clear its output."""
    times = dict.fromkeys(commands, repeats) if isinstance(repeats, int) else repeats
    results = {name: Runs() for name in commands}
    try:
        for turn in range(max(times.values())):
            for name, command in commands.items():
                if turn < times[name]:
                    before(name)
                    run(command, results[name])
    finally:  # one rival's failure must not cost the hour that the others took
        for name, runs in results.items():
            if runs.seconds:
                print(f"  {name:32}{runs}", flush=True)
    return results


def peer_python(name: str, packages: Sequence[str], python: str = sys.executable) -> Path:
    """An environment for a peer that bounds its dependencies' versions, or Python's."""
    folder = DATA / f"{name}-env"
    own, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists() or ready.read_text().split() != list(packages):
        subprocess.run([python, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([own, "-m", "pip", "install", "-q", *packages], check=True)
        ready.write_text(" ".join(packages))
    return own


def releases(python: str | Path, packages: Sequence[str]) -> str:
    """Name the installed release of each package in the environment of `python`."""
    code = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    found = subprocess.check_output([python, "-c", code, *packages], text=True).split()
    return ", ".join(map(" ".join, zip(packages, found, strict=True)))


def compile_bytecode(command: Command) -> None:
    """Run a Python command once, untimed, and let it save the bytecode of all that it imports."""
    allowed = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run(command, env=allowed, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")


def run_parts(*parts: Callable[[Path], None]) -> None:
    """Those that the command line names, or all, each in a folder that is then removed."""
    DATA.mkdir(parents=True, exist_ok=True)
    if unknown := set(sys.argv[1:]) - {part.__name__ for part in parts}:
        sys.exit(f"There is no part {min(unknown)}.")
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory(dir=DATA) as folder:
                part(Path(folder))


def warm(place: Path) -> None:
    """Bring a file, or all in a folder, into the page cache, so that no rival reads it cold."""
    buffer = bytearray(1 << 20)
    for path in filter(Path.is_file, [place, *place.rglob("*")]):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def at_least(claim: str, value: float, target: float, unit: str = "x") -> None:
    _verdict(f"{claim}: {value:,.2f}{unit}, target at least {target:g}{unit}", value >= target)


def at_most(claim: str, value: float, target: float, unit: str = " MB") -> None:
    _verdict(f"{claim}: {value:,.2f}{unit}, target at most {target:g}{unit}", value <= target)


def _verdict(line: str, met: bool) -> None:
    print(f"{'met   ' if met else 'MISSED'} {line}", flush=True)
