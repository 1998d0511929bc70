"""Run every benchmark in turn: `python -m benchmarks [NAME]...`. It takes about five hours."""

import subprocess
import sys

BENCHMARKS = [
    "build",
    "build --corpus large",
    "tokenizers_speed",
    "build_memory",
    "build_shapes",
    "download",
    "scale",
    "gpt_u",
    "stream",
    "stream_scale",
    "stream_cold",
    "checks",
    "stream_packings",
    "stream_shapes",
    "growing",
    "restrict",
    "loaders",
    "longcrawl",
    "remote",
    "views",
    "export_view",
    "chat",
    "quality",
    "cleaning",
    "leaks",
    "passages",
    "find",
    "pages",
    "merge",
    "overlap",
    "sparse",
    "startup",
    "wide",
    "cores",
]

failed = []
for line in BENCHMARKS:
    name, *flags = line.split()
    if name in sys.argv[1:] or not sys.argv[1:]:
        print(f"\n== {line}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *flags]).returncode:
            failed.append(line)
if failed:
    sys.exit(f"These did not run to the end: {', '.join(failed)}")
