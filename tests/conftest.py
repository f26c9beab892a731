import sys

from harness import BUILD

# The package under test is the one just built, whatever else is installed.
sys.path.insert(0, str(BUILD / "python"))
