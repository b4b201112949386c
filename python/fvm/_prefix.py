"""Where pip has installed fvm's library, headers and CMake package."""

from pathlib import Path

prefix = Path(__file__).parent
