#!/usr/bin/env bash
# Installs Browline on 64-bit Raspberry Pi OS, bookworm or later. Run it as the user of the service. It is idempotent.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "$(id -u)" = 0 ]; then
  echo "Run this without sudo: the service must not run as root." >&2
  exit 2
fi
if [ "$(getconf LONG_BIT)" != 64 ]; then
  echo "onnxruntime has no 32-bit build. Put the 64-bit Raspberry Pi OS on the card." >&2
  exit 2
fi

sudo apt-get update
sudo apt-get install --yes --no-install-recommends python3-picamera2 python3-venv
sudo raspi-config nonint do_i2c 0
sudo usermod --append --groups video,i2c,dialout "$(id -un)"

# The venv is not .venv, because `make test` recreates that one.
# picamera2 is a system package, and its compiled dependencies need the system's NumPy version.
/usr/bin/python3 -m venv --system-site-packages .venv-board
numpy_version=$(/usr/bin/python3 -c 'import numpy; print(numpy.__version__)')
constraints=("numpy==$numpy_version")
if [[ $numpy_version == 1.* ]]; then
  # OpenCV 4.12 and later require NumPy 2. Without this bound, pip downloads each of them before it backtracks.
  constraints+=("opencv-python-headless<4.12")
fi
# On trixie, /tmp is a tmpfs of half the RAM.
TMPDIR=/var/tmp .venv-board/bin/pip install . "${constraints[@]}"
mkdir -p ~/.local/bin
ln -sf "$PWD/.venv-board/bin/browline" ~/.local/bin/

echo "Done. Reboot, then run: browline doctor"
