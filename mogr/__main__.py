import sys

from mogr.cli import main

sys.exit(main())
