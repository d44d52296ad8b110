import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_motion_classifier.py"


def test_the_example_learns_motion():
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    clips, percent = re.search(r"accuracy on (\d+) unseen clips: ([\d.]+)%", done.stdout).groups()
    assert int(clips) == 100
    assert float(percent) > 90
