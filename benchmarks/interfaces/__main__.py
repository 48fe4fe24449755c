import sys

from benchmarks.interfaces.table import main

if __name__ == "__main__":
    sys.exit(main())
