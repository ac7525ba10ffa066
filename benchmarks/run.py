"""Run the benchmarks of speed and memory, each in a process of its own and on one thread.

python benchmarks/run.py [python of an environment with astrotools 1.5.0]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scripts = {name: [] for name in ("peers", "backtracking", "steps", "capture", "precision")}
        scripts |= {"simulation": sys.argv[1:], "large_store": [f"{folder}/skies"]}
        for name, args in scripts.items():
            print(f"## {name}\n", flush=True)
            command = [sys.executable, Path(__file__).with_name(f"{name}.py"), *args]
            subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})


if __name__ == "__main__":
    main()
