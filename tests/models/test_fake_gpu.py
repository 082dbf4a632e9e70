import subprocess
import sys
from pathlib import Path


def test_every_initialization_and_learner_keeps_its_tensors_on_one_device():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
    tests = Path(__file__).with_name("on_fake_gpu.py")
    done = subprocess.run([*command, tests], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
